// Loads the runs and wires the page together. `data-state` on the body says when it is drawn.

function setUpTimeline(runs) {
  const timed = timedOf(runs);
  view.fewestRows = runs.map((run) => Math.min(1, 4 / run.rows.tile.length));
  if (!timed.length) return;
  view.total = Math.max(1, ...timed.map((run) => run.cycles * run.tick));
  view.time = [0, view.total];

  for (const canvas of document.querySelectorAll(".lane")) {
    const lane = new Lane(canvas, runs[canvas.dataset.run]);
    painters.push(() => lane.paint());
    listenTo(lane, ({ tile, step, onRibbon }) => {
      selectTile(runs, tile ?? null);
      if (onRibbon) return pick(runs, { run: lane.run.number, step });
      if (view.pick) return;
      markLines(lane.run, lane.run.steps[step]?.lines ?? []);
      inspect(lane.run, step);
    });
  }
  for (const canvas of document.querySelectorAll(".programs")) {
    const run = runs[canvas.dataset.run];
    const strip = new ProgramStrip(canvas, run, (program) => pick(runs, { run: run.number, program }));
    painters.push(() => strip.paint());
  }
  let listedFor = "";
  painters.push(() => {
    const range = `${DATA.unit} ${count(view.time[0])} to ${count(view.time[1])}`;
    paintAxis(document.getElementById("axis"));
    document.getElementById("range").value = range;
    if (range !== listedFor) listSpans(timed);
    listedFor = range;
  });

  const buttons = {
    "zoom-in": () => zoomTime(2),
    "zoom-out": () => zoomTime(0.5),
    "rows-in": () => zoomRows(4, selectedShare(timed[0])),
    "rows-out": () => zoomRows(0.25, selectedShare(timed[0])),
    reset: () => {
      Object.assign(view, { time: [0, view.total], rows: runs.map(() => [0, 1]) });
      pick(runs, null);
      selectTile(runs, null);
    },
  };
  for (const [id, action] of Object.entries(buttons)) document.getElementById(id).addEventListener("click", action);
  document.getElementById("tile-number").addEventListener("change", ({ target }) => enterTile(runs, target));
}

function onClick(runs, event) {
  const target = event.target.closest("[data-step], [data-program], [data-tile], [data-copy], [data-lines], [data-back], a, th button");
  if (!target) return;
  const { run, step, program, tile, measure, copy, lines, back } = target.dataset;
  if (step !== undefined) jumpTo(runs, target, { run: Number(run), step: Number(step) });
  else if (program !== undefined) jumpTo(runs, target, { run: Number(run), program: Number(program) });
  else if (lines !== undefined) toggleLine(runs, target);
  else if (copy !== undefined) copyBeside(target);
  else if (back !== undefined) history.back();
  else if (tile !== undefined) {
    if (measure && measure !== "links") document.getElementById("measure").value = measure;
    goToTile(runs, Number(tile));
  } else if (target.hash) {
    event.preventDefault(); // the address holds the view
    beginJump(target);
    const section = document.querySelector(target.hash);
    section.scrollIntoView();
    Object.assign(section, { tabIndex: -1 }).focus({ preventScroll: true });
  } else sortBy(target.closest("th"));
}

// How far down the visible rows the selected tile is, so that zooming keeps it in sight.
function selectedShare({ rows, number }) {
  const [row, [top, bottom]] = [rows.tile.indexOf(view.tile), view.rows[number]];
  return row < 0 ? 0.5 : clamp(((row + 0.5) / rows.tile.length - top) / (bottom - top), 0, 1);
}

async function main() {
  const runs = await Promise.all(DATA.runs.map(loadRun));
  document.querySelectorAll("table.stacked").forEach(labelCells);
  setUpTimeline(runs);
  for (const canvas of document.querySelectorAll(".heat")) {
    const map = new HeatMap(canvas, runs[canvas.dataset.run], runs, (tile) => selectTile(runs, tile));
    painters.push(() => map.paint());
  }
  document.getElementById("measure").addEventListener("change", repaint);
  document.addEventListener("click", (event) => onClick(runs, event));
  document.addEventListener("pointerdown", (event) => showTooltip(event, null), { capture: true });
  document.addEventListener("keydown", (event) => event.key === "Escape" && showTooltip(event, null));
  addEventListener("touchmove", (event) => showTooltip(event, null), { passive: true });
  addEventListener("resize", repaint);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
  for (const source of document.querySelectorAll(".source")) {
    const first = source.querySelector(".added, .removed") ?? source.querySelector("[data-lines]");
    if (first) scrollWithinPanel(first);
  }
  keepViewInAddress(runs);
  for (const paint of painters) paint();
  document.body.dataset.state = "ready";
}

main().catch((problem) => {
  const notice = document.getElementById("failure");
  Object.assign(notice, { hidden: false, textContent: `The pictures could not be drawn: ${problem}` });
  document.body.dataset.state = "failed";
  console.error(problem);
});
