// Above a lane, where a runtime starts a program for each op: those programs, and the gaps between them.

const programName = (run, step) => run.steps[step].name.replace(/^launch /, "");

// A program's steps are those up to the next launch.
function stepsOfProgram(run, launch) {
  const next = run.steps.findIndex((step, number) => number > launch && step.kind === "launch");
  return [...run.steps.keys()].slice(launch, next < 0 ? undefined : next);
}

class ProgramStrip {
  constructor(canvas, run, onPick) {
    Object.assign(this, { canvas, run });
    canvas.addEventListener("pointermove", (event) => showTooltip(event, this.describe(event)));
    hideTooltipOnLeaving(canvas);
    canvas.addEventListener("click", (event) => {
      const { step } = this.at(event);
      showTooltip(event, this.describe(event));
      if (step !== undefined) onPick(step);
    });
  }

  paint() {
    const { pen, width, height } = surface(this.canvas);
    const { run } = this;
    const { step, ready, start, end } = run.programs;
    const [from, to] = cyclesInView(run);
    const x = (cycle) => clamp(xOf(cycle * run.tick, width), GUTTER, width);
    Object.assign(pen, { fillStyle: colour("muted"), textAlign: "right" }).fillText("program", GUTTER - 6, height / 2);
    pen.textAlign = "left";
    const pixel = (to - from) / Math.max(1, width - GUTTER);
    const fill = (name, left, right) => Object.assign(pen, { fillStyle: colour(name) }).fillRect(left, 0, right - left, height);
    fill("program", GUTTER, x(run.cycles));
    // Of the programs that end within one pixel, only the first is drawn.
    for (let i = firstAbove(end, from); ready[i] < to; i = firstAbove(end, end[i] + pixel)) {
      if (view.steps?.[run.number].has(step[i])) fill("marked", x(start[i]), x(end[i]));
      fill("gap", x(ready[i]), x(start[i]));
      const name = [programName(run, step[i]), ...run.steps[step[i]].values.slice(0, 1)].join(": ");
      pen.fillStyle = colour("ink");
      pen.fillText(shortened(pen, name, x(end[i]) - x(start[i]) - 7), x(start[i]) + 4, height / 2 + 1);
    }
  }

  at({ offsetX }) {
    const [from, to] = cyclesInView(this.run);
    const time = from + ((offsetX - GUTTER) / (this.canvas.clientWidth - GUTTER)) * (to - from);
    const i = offsetX < GUTTER ? -1 : firstAbove(this.run.programs.end, time);
    return { i, time, step: this.run.programs.step[i] };
  }

  describe(event) {
    const { run } = this;
    const { i, time, step } = this.at(event);
    if (step === undefined) return null;
    const [ready, start, end] = ["ready", "start", "end"].map((name) => run.programs[name][i]);
    if (time < start) return [`Gap before ${programName(run, step)}`, `no tile works for ${lasting(run, start - ready)}`];
    const times = `${lasting(run, end - start)} from ${timeOf(run, start)}`;
    return [`Program: ${programName(run, step)}`, run.steps[step].place, times];
  }
}
