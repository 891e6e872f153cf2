// Heat maps of tiles and of links. Runs on one machine share a scale, so that their colours can be compared.

const HEADINGS = { east: [1, 0], west: [-1, 0], south: [0, 1], north: [0, -1] };
const ARROWS = { ArrowRight: "east", ArrowLeft: "west", ArrowDown: "south", ArrowUp: "north" };
const MARGIN = 4; // pixels around the cells, for the marks on those at the edge
const AXIS = 30; // pixels left of the cells and above them
const BELOW_SCALE = 0.05; // the share of tiles that may lie under the scale's low end
const ROOMY_CELL = 18; // pixels from which each link is drawn on its own

class HeatMap {
  constructor(canvas, run, runs, onSelect) {
    Object.assign(this, { canvas, run, runs: DATA.oneMachine ? runs : [run], links: canvas.dataset.map === "links" });
    canvas.addEventListener("pointermove", (event) => showTooltip(event, this.describe(this.cellAt(event))));
    hideTooltipOnLeaving(canvas);
    canvas.addEventListener("click", (event) => {
      const cell = this.cellAt(event);
      if (cell !== null) onSelect(this.firstTile(cell));
    });
    canvas.addEventListener("keydown", (event) => {
      if (!ARROWS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      const from = this.cellOf(view.tile);
      const [dx, dy] = HEADINGS[ARROWS[event.key]];
      const cell = from === null ? 0 : this.cellIn((from % run.heat.across) + dx, Math.floor(from / run.heat.across) + dy);
      if (cell !== null) onSelect(this.firstTile(cell));
    });
  }

  get measure() {
    return document.getElementById("measure").value;
  }

  amounts({ heat: { cells, mesh } }) {
    if (!this.links) return cells[this.measure];
    const headings = mesh ? Object.keys(HEADINGS) : [];
    return Array.from(cells.members, (_, cell) => Math.max(0, ...headings.map((to) => cells[to][cell])));
  }

  // A few unused tiles should not squeeze all the others into one shade.
  range() {
    if (!this.links && this.measure === "sram") return [0, Math.max(...this.runs.map((run) => run.capacity))];
    const present = (run) => [...this.amounts(run)].filter((_, cell) => run.heat.cells.members[cell]);
    const sorted = Float64Array.from(this.runs.flatMap(present)).sort();
    const [least, most] = [sorted[Math.floor(sorted.length * BELOW_SCALE)], Math.max(1, sorted.at(-1))];
    return [this.links || least === most ? 0 : least, most];
  }

  paint() {
    const state = [this.measure, view.tile, this.canvas.clientWidth, devicePixelRatio, colour("hot")].join();
    if (state === this.painted) return;
    this.painted = state;
    const { pen, width, height } = surface(this.canvas);
    const { across, down, cells, extremes } = this.run.heat;
    const fit = Math.min((width - AXIS - 3 * MARGIN) / across, (height - AXIS - MARGIN) / down);
    const size = (this.size = fit >= 4 ? Math.floor(fit) : fit);
    this.left = Math.floor((width - size * across + AXIS + MARGIN) / 2);
    const [least, most] = this.range();
    const [cold, hot] = [rgb("cold"), rgb("hot")];
    const heat = (amount) => Math.max(0, amount - least) / (most - least);
    const shade = (amount) => `rgb(${cold.map((low, i) => Math.round(low + (hot[i] - low) * heat(amount)))})`;
    const gap = size >= 6 ? 1 : 0;
    const bytes = !this.links && this.measure === "sram";
    this.amounts(this.run).forEach((amount, cell) => {
      if (!cells.members[cell]) return;
      const [x, y] = this.corner(cell);
      if (this.links && size >= ROOMY_CELL) return this.paintRouter(pen, cell, x + size / 2, y + size / 2, shade);
      pen.fillStyle = bytes && amount > this.run.capacity ? colour("critical") : shade(amount);
      pen.fillRect(Math.floor(x), Math.floor(y), Math.ceil(size) - gap, Math.ceil(size) - gap);
    });
    const extreme = extremes.find(({ measure }) => measure === (this.links ? "links" : this.measure));
    if (extreme) {
      const [x, y] = this.corner(this.cellOf(extreme.tile)).map((at) => at + (size - gap) / 2);
      const ring = new Path2D();
      ring.arc(x, y, clamp(size / 3, 6, 12), 0, 2 * Math.PI);
      this.outline(pen, ring, "ink");
    }
    const selected = this.cellOf(view.tile);
    if (selected !== null) {
      const box = new Path2D();
      box.rect(...this.corner(selected), size - gap, size - gap);
      this.outline(pen, box, "critical");
    }
    this.paintAxes(pen);
    const [unit, tick] = this.links ? ["words", 1] : bytes ? ["bytes", 1] : [DATA.unit, this.run.tick];
    const say = (selector, text) => (this.canvas.parentElement.querySelector(selector).textContent = text);
    say(".least", least ? `${count(least * tick)} or fewer` : "0");
    say(".most", `${count(most * tick)} ${unit}`);
    say(".reading", this.describe(selected)?.join(" · ") ?? "");
  }

  outline(pen, shape, name) {
    Object.assign(pen, { strokeStyle: colour("card"), lineWidth: 4 }).stroke(shape);
    Object.assign(pen, { strokeStyle: colour(name), lineWidth: 2 }).stroke(shape);
  }

  paintAxes(pen) {
    const { across, down, mesh, width, columns, rows, bin } = this.run.heat;
    const [right, bottom] = [this.left + across * this.size, AXIS + down * this.size];
    const lastRow = rows - 1;
    const write = (text, textAlign, x, y) => Object.assign(pen, { textAlign }).fillText(text, x, y);
    pen.fillStyle = colour("muted");
    write(mesh ? "x 0" : "+0", "left", this.left, AXIS - 12);
    if (across > 1 && right - this.left > 60) write(`${mesh ? "x " : "+"}${columns - 1}`, "right", right, AXIS - 12);
    write(mesh ? "y 0" : "0", "right", this.left - 8, AXIS + 6);
    if (down * bin > 1 && bottom - AXIS > 24) write(mesh ? `y ${lastRow}` : lastRow * width, "right", this.left - 8, bottom - 6);
  }

  // A link is an arrow that keeps to the right, so that the two directions lie side by side.
  paintRouter(pen, cell, x, y, shade) {
    const { size } = this;
    const { cells } = this.run.heat;
    pen.fillStyle = colour("rule");
    pen.fillRect(x - size / 6, y - size / 6, size / 3, size / 3);
    for (const [heading, [dx, dy]] of Object.entries(HEADINGS)) {
      if (!cells[heading][cell]) continue;
      pen.save();
      pen.transform(dx * size, dy * size, -dy * size, dx * size, x, y);
      const arrow = new Path2D("M.2 .02H.7L.8 .085L.7 .15H.2z");
      pen.fillStyle = shade(cells[heading][cell]);
      Object.assign(pen, { strokeStyle: colour("sync"), lineWidth: 0.5 / size });
      pen.fill(arrow);
      pen.stroke(arrow);
      pen.restore();
    }
  }

  corner(cell) {
    const { across } = this.run.heat;
    return [this.left + (cell % across) * this.size, AXIS + Math.floor(cell / across) * this.size];
  }

  cellIn(x, y) {
    const { across, cells } = this.run.heat;
    return x >= 0 && x < across && cells.members[y * across + x] ? y * across + x : null;
  }

  cellAt({ offsetX, offsetY }) {
    return this.cellIn(...[offsetX - this.left, offsetY - AXIS].map((at) => Math.floor(at / this.size)));
  }

  cellOf(tile) {
    const { width, bin } = this.run.heat;
    if (tile === null || !inArea(this.run, tile)) return null;
    return this.cellIn(...[tile % width, tile / width].map((at) => Math.floor(at / bin)));
  }

  firstTile(cell) {
    const { across, bin, width } = this.run.heat;
    return (Math.floor(cell / across) * width + (cell % across)) * bin;
  }

  describe(cell) {
    if (cell === null) return null;
    const { cells } = this.run.heat;
    const several = cells.members[cell] > 1 ? `${cells.members[cell]} tiles from ` : "";
    const title = several + tileName(this.run, this.firstTile(cell));
    if (this.links) return [title, ...Object.keys(HEADINGS).map((to) => `${to}: ${count(cells[to][cell])} words`)];
    const doing = { compute: "computing", transfer: "moving data", waiting: "waiting", idle: "idle or waiting" };
    const times = Object.entries(doing).map(([measure, text]) => `${text}: ${lasting(this.run, cells[measure][cell])}`);
    const excess = cells.sram[cell] - this.run.capacity;
    const sram = `SRAM: ${count(cells.sram[cell])} bytes${excess > 0 ? `, ${count(excess)} over capacity` : ""}`;
    return [title, ...(this.run.cycles === null ? [] : times), sram];
  }
}
