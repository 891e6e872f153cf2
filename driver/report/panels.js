// Selections, and the two panels that follow them: the source, and the spans of one tile.

const MAX_LISTED = 200;

function scrollWithinPanel(row) {
  const panel = row.closest(".scroll");
  const offset = row.getBoundingClientRect().top - panel.getBoundingClientRect().top;
  if (offset < 24 || offset > panel.clientHeight - 24) panel.scrollTop += offset - panel.clientHeight / 2;
}

const stepsWhere = (run, wanted) => [...run.steps.keys()].filter((number) => wanted(run.steps[number], number));
// A row of the source has its line's number in each run, or 0.
const linesOf = (row) => row.dataset.lines.split(" ").map(Number);
const sourceRows = () => [...document.querySelectorAll("[data-lines]")];

function markLines(run, lines) {
  for (const row of sourceRows()) {
    const marked = lines.includes(linesOf(row)[run?.number]);
    row.querySelector("button").setAttribute("aria-pressed", marked);
    if (row.classList.toggle("marked", marked)) scrollWithinPanel(row);
  }
}

// Picks out the steps of a source line; or a step or a program, along with the other run's steps for the same values.
function pick(runs, picked) {
  view.pick = picked;
  repaint();
  const { line, step, program } = picked ?? {};
  const run = runs[picked?.run];
  inspect(run, step ?? program);
  if (!picked) {
    view.steps = null;
    return markLines(null, []);
  }
  if (line === undefined) {
    const { values, lines } = run.steps[step ?? program];
    const related = (other) => stepsWhere(other, (its) => its.values.some((value) => values.includes(value)));
    view.steps = runs.map((other) => new Set(other !== run ? related(other) : step === undefined ? stepsOfProgram(run, program) : [step]));
    return markLines(run, lines);
  }
  const lines = sourceRows().map(linesOf).find((numbers) => numbers[run.number] === line) ?? [];
  view.steps = runs.map((other) => new Set(stepsOnLine(other, lines[other.number])));
  markLines(run, [line]);
}

function stepsOnLine(run, line) {
  const inLoop = (number) => run.loops.some((loop) => loop.line === line && loop.first <= number && number <= loop.last);
  return stepsWhere(run, (step, number) => step.lines.includes(line) || inLoop(number));
}

function toggleLine(runs, row) {
  const run = linesOf(row).findLastIndex(Boolean);
  const line = linesOf(row)[run];
  pick(runs, view.pick?.run === run && view.pick.line === line ? null : { run, line });
}

// Zooms to the first pass of what is picked. A read that hides behind the calls has no spans, and leaves the zoom alone.
function zoomToPick(run) {
  const { step, pass, start, length } = run.spans;
  let [from, to] = [Infinity, 0];
  for (let i = 0; i < step.length; i++) {
    if (pass[i] > 0 || !view.steps[run.number].has(step[i])) continue;
    [from, to] = [Math.min(from, start[i]), Math.max(to, start[i] + length[i])];
  }
  if (from < to) view.time = zoomed([from * run.tick, to * run.tick], 0.5, 0.5, FEWEST_CYCLES, view.total);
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
  for (const run of timedOf(runs)) if (inArea(run, tile)) revealTile(run, tile);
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
  const badge = badgeOf(run);
  const note = (text) => element("p", "small muted", ...badge, text);
  const row = rows.tile.indexOf(tile);
  if (tile >= run.tiles) return [note(`This machine has only ${count(run.tiles)} tiles.`)];
  if (!inArea(run, tile)) return [note("The plan does not use this tile.")];
  if (row < 0) return [note("This tile is not among the timeline's rows.")];
  const visible = [];
  for (let i = rows.first[row]; i < rows.first[row + 1] && spans.start[i] < cyclesInView(run)[1]; i++) {
    if (spans.start[i] + spans.length[i] > cyclesInView(run)[0]) visible.push(i);
  }
  if (!visible.length) return [note("This tile is idle throughout.")];
  const titles = ["Start", `Time, ${DATA.unit}`, "Of it waiting", "Shard"].map((title) => element("th", "number", title));
  const head = element("tr", "", element("th", "", ...badge, "Step"), element("th", "", "Doing"), ...titles);
  // Merged spans stand for most of a long loop, so they are listed however many come before them.
  const listed = visible.filter((span, place) => place < MAX_LISTED || spans.count[span] > 1);
  const table = element("table", "stacked", head, ...listed.map((span) => spanRow(run, tile, span)));
  labelCells(table);
  const omitted = visible.length - listed.length;
  return omitted ? [note(`${count(omitted)} spans are left out. Zoom in to list them.`), table] : [table];
}

function spanRow(run, tile, span) {
  const { step, kind, start, length, unused, stalled, size, count: calls } = run.spans;
  const link = button("link", run.steps[step[span]].name, { run: run.number, step: step[span] });
  const doing = [legendKey(KINDS[kind[span]], ACTIVITIES[KINDS[kind[span]]])];
  if (calls[span] === 1 && onCriticalPath(run, tile, span)) doing.push(legendKey("critical", ""));
  const optional = [stalled[span] ? timeOf(run, stalled[span]) : "", size[span] ? count(size[span]) : ""];
  const figures = [timeOf(run, start[span]), timeOf(run, length[span] - unused[span]), ...optional];
  return element(
    "tr",
    "",
    element("td", "what", link, calls[span] > 1 ? ` × ${count(calls[span])}, merged` : ""),
    element("td", "main", ...doing),
    ...figures.map((figure) => element("td", "number", figure)),
  );
}
