// What the reader is looking at, shared by every picture, and the helpers that they all draw with.

const view = {
  total: 1,
  time: [0, 1], // in DATA.unit, of which a run's cycle is `run.tick`
  rows: [], // for each run, as shares of its rows, so that machines of different sizes zoom together
  fewestRows: [],
  tile: null,
  steps: null, // for each run, the set of steps picked out; null shows all alike
  pick: null, // what picked them out: a `run`, and its source `line`, its `step`, or the step that launches a `program`
};
const FEWEST_CYCLES = 10;
const ROWS_AROUND_A_TILE = 25;

const cyclesInView = (run) => view.time.map((time) => time / run.tick);

const painters = [];
let paintRequested = false;

function repaint() {
  if (paintRequested) return;
  paintRequested = true;
  requestAnimationFrame(() => {
    paintRequested = false;
    for (const paint of painters) paint();
  });
}

function windowWithin(start, size, total) {
  const first = clamp(start, 0, total - size);
  return [first, first + size];
}

// The point at the share `anchor` of the window stays where it is.
function zoomed([first, last], factor, anchor, smallest, total) {
  const size = clamp((last - first) / factor, Math.min(smallest, total), total);
  return windowWithin(first + anchor * (last - first - size), size, total);
}

function zoomTime(factor, anchor = 0.5) {
  view.time = zoomed(view.time, factor, anchor, FEWEST_CYCLES, view.total);
  repaint();
}

function zoomRows(factor, anchor = 0.5) {
  view.rows = view.rows.map((rows, run) => zoomed(rows, factor, anchor, view.fewestRows[run], 1));
  repaint();
}

// Zooms in until rows can be told apart, with the tile's in the middle, or the nearest that is drawn.
function revealTile({ rows, number }, tile) {
  const row = Math.max(0, firstAbove(rows.tile, tile) - 1);
  const size = Math.min(view.rows[number][1] - view.rows[number][0], ROWS_AROUND_A_TILE / rows.tile.length);
  view.rows[number] = windowWithin((row + 0.5) / rows.tile.length - size / 2, size, 1);
  repaint();
}

// By shares of the window.
function pan(across, down) {
  const moved = ([first, last], share, total) => windowWithin(first + share * (last - first), last - first, total);
  view.time = moved(view.time, across, view.total);
  view.rows = view.rows.map((rows) => moved(rows, down, 1));
  repaint();
}

const STYLE = getComputedStyle(document.body);
const colour = (name) => STYLE.getPropertyValue(`--${name}`).trim();
const rgb = (name) => [1, 3, 5].map((at) => parseInt(colour(name).slice(at, at + 2), 16));

// A cleared context that is measured in CSS pixels and sharp on any screen.
function surface(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${STYLE.fontFamily}`;
  pen.textBaseline = "middle";
  return { pen, width, height };
}

// Strings become text nodes, so names from the model are never parsed as markup.
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, text, data) {
  const made = element("button", className, text);
  Object.assign(made.dataset, data);
  return made;
}

const legendKey = (kind, text) => element("span", "key", element("i", kind), text);
const badgeOf = (run) => (run.label ? [element("span", "badge", run.label), " "] : []);

// A finger has no hover, so what a tap shows stays until the next touch.
function hideTooltipOnLeaving(canvas) {
  canvas.addEventListener("pointerleave", (event) => event.pointerType === "touch" || showTooltip(event, null));
}

function showTooltip(event, lines) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = !lines;
  if (!lines) return;
  tooltip.replaceChildren(...lines.map((line) => element("div", "", line)));
  tooltip.style.left = "0";
  const beside = (at, size, room) => Math.max(0, at + 24 + size < room ? at + 14 : at - 14 - size);
  const { offsetWidth, offsetHeight } = tooltip;
  tooltip.style.left = `${beside(event.clientX, offsetWidth, innerWidth)}px`;
  tooltip.style.top = `${beside(event.clientY, offsetHeight, innerHeight)}px`;
}
