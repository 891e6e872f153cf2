// Selections, and the two panels that follow them: the source, and the spans of one tile.

const MAX_LISTED = 200;

function scrollWithinPanel(row) {
  const panel = row.closest(".scroll");
  const offset = row.getBoundingClientRect().top - panel.getBoundingClientRect().top;
  if (offset < 24 || offset > panel.clientHeight - 24) panel.scrollTop += offset - panel.clientHeight / 2;
}

const stepsWhere = (run, wanted) => [...run.steps.keys()].filter((number) => wanted(run.steps[number], number));
const runsOf = (row) => row.closest(".source").dataset.runs.split(" ").map(Number);

function markLines(run, lines) {
  for (const row of document.querySelectorAll("[data-line]")) {
    const marked = runsOf(row).includes(run?.number) && lines.includes(Number(row.dataset.line));
    row.querySelector("button").setAttribute("aria-pressed", marked);
    if (row.classList.toggle("marked", marked)) scrollWithinPanel(row);
  }
}

// Picks out the steps of a source line, or one step along with the other run's steps for the same values.
function pick(runs, picked) {
  view.pick = picked;
  repaint();
  if (!picked) {
    view.steps = null;
    return markLines(null, []);
  }
  const { line, step } = picked;
  const run = runs[picked.run];
  if (step !== undefined) {
    const { values, lines } = run.steps[step];
    const related = (other) => stepsWhere(other, (its) => its.values.some((value) => values.includes(value)));
    view.steps = runs.map((other) => new Set(other === run ? [step] : related(other)));
    return markLines(run, lines);
  }
  const inLoop = (other, number) => other.loops.some((loop) => loop.line === line && loop.first <= number && number <= loop.last);
  const onLine = (other) => stepsWhere(other, (its, number) => its.lines.includes(line) || inLoop(other, number));
  view.steps = runs.map((other) => new Set(other.source === run.source ? onLine(other) : []));
  markLines(run, [line]);
}

function toggleLine(runs, row) {
  const [run, line] = [runsOf(row)[0], Number(row.dataset.line)];
  pick(runs, view.pick?.run === run && view.pick.line === line ? null : { run, line });
}

// Zooms to a step's first pass. A read that hides behind the calls has no spans, and leaves the zoom alone.
function showStep(runs, run, number) {
  const { step, pass, start, length } = run.spans;
  let [from, to] = [Infinity, 0];
  for (let i = 0; i < step.length; i++) {
    if (step[i] !== number || pass[i] > 0) continue;
    [from, to] = [Math.min(from, start[i]), Math.max(to, start[i] + length[i])];
  }
  if (from < to) view.time = zoomed([from * run.tick, to * run.tick], 0.5, 0.5, FEWEST_CYCLES, view.total);
  pick(runs, { run: run.number, step: number });
  document.getElementById("timeline").scrollIntoView();
}

const hasTile = (runs, tile) => Number.isInteger(tile) && tile >= 0 && runs.some((run) => tile < run.tiles);
const timedOf = (runs) => runs.filter((run) => run.cycles !== null);

function selectTile(runs, tile) {
  view.tile = tile;
  repaint();
  if (!timedOf(runs).length) return;
  document.getElementById("tile-number").value = tile ?? "";
  reportTileFault("");
  document.getElementById("tile-about").textContent =
    tile === null
      ? "Click the timeline or a heat map to list a tile's spans."
      : `The spans of tile ${tile} in the visible time. A red dash marks the critical path.`;
  listSpans(timedOf(runs));
}

function goToTile(runs, tile) {
  selectTile(runs, tile);
  const run = timedOf(runs).find((each) => tile < each.tiles);
  if (run) revealTile(run, tile);
}

function reportTileFault(text) {
  document.getElementById("tile-fault").textContent = text;
  document.getElementById("tile-number").setAttribute("aria-invalid", Boolean(text));
}

function enterTile(runs, { value, valueAsNumber, validity }) {
  if (value === "" && !validity.badInput) return selectTile(runs, null);
  if (hasTile(runs, valueAsNumber)) return goToTile(runs, valueAsNumber);
  const last = Math.max(...runs.map((run) => run.tiles)) - 1;
  reportTileFault(`There is no ${value ? `tile ${value}` : "such tile"}: the tiles are 0 to ${count(last)}.`);
}

function listSpans(runs) {
  const tables = view.tile === null ? [] : runs.flatMap((run) => spanTable(run, view.tile));
  document.getElementById("tile-spans").replaceChildren(...tables);
}

function spanTable(run, tile) {
  const { rows, spans } = run;
  const badge = run.label ? [element("span", "badge", run.label), " "] : [];
  const note = (text) => element("p", "small muted", ...badge, text);
  const row = rows.tile.indexOf(tile);
  if (tile >= run.tiles) return [note(`This machine has only ${count(run.tiles)} tiles.`)];
  if (row < 0) return [note("This tile is not among the timeline's rows.")];
  const visible = [];
  for (let i = rows.first[row]; i < rows.first[row + 1] && spans.start[i] < cyclesInView(run)[1]; i++) {
    if (spans.start[i] + spans.length[i] > cyclesInView(run)[0]) visible.push(i);
  }
  if (!visible.length) return [note("This tile is idle throughout.")];
  const titles = ["Start", "Cycles", "Of them waiting", "Shard"].map((title) => element("th", "number", title));
  const head = element("tr", "", element("th", "", ...badge, "Step"), element("th", "", "Doing"), ...titles);
  // Merged spans stand for most of a long loop, so they are listed however many come before them.
  const listed = visible.filter((span, place) => place < MAX_LISTED || spans.count[span] > 1);
  const table = element("table", "", head, ...listed.map((span) => spanRow(run, tile, span)));
  const omitted = visible.length - listed.length;
  return omitted ? [note(`${count(omitted)} spans are left out. Zoom in to list them.`), table] : [table];
}

function spanRow(run, tile, span) {
  const { step, kind, start, length, unused, stalled, size, count: calls } = run.spans;
  const link = element("button", "link", run.steps[step[span]].name);
  Object.assign(link.dataset, { run: run.number, step: step[span] });
  const key = (name, text) => element("span", "key", element("i", name), text);
  const doing = [key(KINDS[kind[span]], ACTIVITIES[KINDS[kind[span]]])];
  if (calls[span] === 1 && onCriticalPath(run, tile, span)) doing.push(key("critical", ""));
  const optional = [stalled[span], size[span]].map((figure) => (figure ? count(figure) : ""));
  const figures = [count(start[span]), count(length[span] - unused[span]), ...optional];
  return element(
    "tr",
    "",
    element("td", "", link, calls[span] > 1 ? ` × ${count(calls[span])}, merged` : ""),
    element("td", "", ...doing),
    ...figures.map((figure) => element("td", "number", figure)),
  );
}
