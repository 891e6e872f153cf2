// Loads the runs and wires the page together. `data-state` on the body says when it is drawn.

function setUpTimeline(runs) {
  const timed = timedOf(runs);
  if (!timed.length) return;
  view.total = Math.max(1, ...timed.map((run) => run.cycles * run.tick));
  view.time = [0, view.total];
  view.fewestRows = Math.min(1, 4 / Math.max(...timed.map((run) => run.rows.tile.length)));

  for (const canvas of document.querySelectorAll(".lane")) {
    const lane = new Lane(canvas, runs[canvas.dataset.run]);
    painters.push(() => lane.paint());
    listenTo(lane, ({ tile, step }) => {
      selectTile(runs, tile ?? null);
      if (!view.pick) markLines(lane.run, lane.run.steps[step]?.lines ?? []);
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
      pick(runs, null);
      selectTile(runs, null);
    },
  };
  for (const [id, action] of Object.entries(buttons)) document.getElementById(id).addEventListener("click", action);
  document.getElementById("tile-number").addEventListener("change", ({ target }) => enterTile(runs, target));
}

function onClick(runs, event) {
  const target = event.target.closest("[data-step], [data-tile], [data-copy], [data-line], nav a, th button");
  if (!target) return;
  const { run, step, tile, measure, copy, line } = target.dataset;
  if (step !== undefined) showStep(runs, runs[run], Number(step));
  else if (line !== undefined) toggleLine(runs, target);
  else if (copy !== undefined) copyBeside(target);
  else if (tile !== undefined) {
    if (measure !== "links") document.getElementById("measure").value = measure;
    goToTile(runs, Number(tile));
  } else if (target.hash) {
    event.preventDefault(); // the address holds the view
    const section = document.querySelector(target.hash);
    section.scrollIntoView();
    Object.assign(section, { tabIndex: -1 }).focus({ preventScroll: true });
  } else sortBy(target.closest("th"));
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
  document.addEventListener("click", (event) => onClick(runs, event));
  document.addEventListener("pointerdown", (event) => showTooltip(event, null), { capture: true });
  document.addEventListener("keydown", (event) => event.key === "Escape" && showTooltip(event, null));
  addEventListener("touchmove", (event) => showTooltip(event, null), { passive: true });
  addEventListener("resize", repaint);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint);
  for (const source of document.querySelectorAll(".source")) {
    const first = source.querySelector("[data-line]");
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
