// Loads the runs and wires the page together. `data-state` on the body says when it is drawn.

function setUpTimeline(runs) {
  const timed = runs.filter((run) => run.cycles !== null);
  if (!timed.length) return;
  view.total = Math.max(1, ...timed.map((run) => run.cycles * run.tick));
  view.time = [0, view.total];
  view.fewestRows = Math.min(1, 4 / Math.max(...timed.map((run) => run.rows.tile.length)));

  for (const canvas of document.querySelectorAll(".lane")) {
    const lane = new Lane(canvas, runs[canvas.dataset.run]);
    painters.push(() => lane.paint());
    listenTo(lane, ({ tile, step }) => {
      clearPicks();
      selectTile(runs, tile ?? null);
      markLines(lane.run, lane.run.steps[step]?.lines ?? []);
    });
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
      Object.assign(view, { time: [0, view.total], rows: [0, 1] });
      clearPicks();
      selectTile(runs, null);
    },
  };
  for (const [id, action] of Object.entries(buttons)) document.getElementById(id).addEventListener("click", action);
  document.getElementById("tile-number").addEventListener("change", ({ target }) => {
    selectTile(runs, Number.isInteger(target.valueAsNumber) ? target.valueAsNumber : null);
  });
  for (const row of document.querySelectorAll("[data-line]")) {
    row.addEventListener("click", () => pickLine(runs, row));
    row.addEventListener("keydown", ({ key }) => key === "Enter" && pickLine(runs, row));
  }
  document.addEventListener("click", ({ target }) => {
    const { run, step } = target.dataset;
    if (step !== undefined) showStep(runs, runs[run], Number(step));
  });
}

// How far down the visible rows the selected tile is, so that zooming keeps it in sight.
function selectedShare({ rows }) {
  const row = rows.tile.indexOf(view.tile);
  return row < 0 ? 0.5 : clamp(((row + 0.5) / rows.tile.length - view.rows[0]) / (view.rows[1] - view.rows[0]), 0, 1);
}

async function main() {
  const runs = await Promise.all(DATA.runs.map(loadRun));
  setUpTimeline(runs);
  for (const canvas of document.querySelectorAll(".heat")) {
    const map = new HeatMap(canvas, runs[canvas.dataset.run], runs, (tile) => selectTile(runs, tile));
    painters.push(() => map.paint());
  }
  document.getElementById("measure").addEventListener("change", repaint);
  addEventListener("resize", repaint);
  for (const paint of painters) paint();
  document.body.dataset.state = "ready";
}

main().catch((problem) => {
  const notice = document.getElementById("failure");
  Object.assign(notice, { hidden: false, textContent: `The pictures could not be drawn: ${problem}` });
  document.body.dataset.state = "failed";
  console.error(problem);
});
