// Heat maps of tiles and of links. Both runs share one scale, so that their colours can be compared.

const HEADINGS = { east: [1, 0], west: [-1, 0], south: [0, 1], north: [0, -1] };
const SCALE_HEIGHT = 26;
const BELOW_SCALE = 0.05; // the share of tiles that may lie under the scale's low end
const ROOMY_CELL = 18; // pixels from which each link is drawn on its own

class HeatMap {
  constructor(canvas, run, runs, onSelect) {
    Object.assign(this, { canvas, run, runs, links: canvas.dataset.map === "links" });
    canvas.addEventListener("pointermove", (event) => showTooltip(event, this.describe(this.cellAt(event))));
    canvas.addEventListener("pointerleave", (event) => showTooltip(event, null));
    canvas.addEventListener("click", (event) => {
      const cell = this.cellAt(event);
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
    const present = (run) => [...this.amounts(run)].filter((_, cell) => run.heat.cells.members[cell]);
    const sorted = Float64Array.from(this.runs.flatMap(present)).sort();
    const [least, most] = [sorted[Math.floor(sorted.length * BELOW_SCALE)], Math.max(1, sorted.at(-1))];
    return [this.links || least === most ? 0 : least, most];
  }

  paint() {
    const state = [this.measure, view.tile, this.canvas.clientWidth, devicePixelRatio].join();
    if (state === this.painted) return;
    this.painted = state;
    const { pen, width, height } = surface(this.canvas);
    const { across, down, cells, bin, width: tilesAcross } = this.run.heat;
    const fit = Math.min(width / across, (height - SCALE_HEIGHT) / down);
    const size = (this.size = fit >= 1 ? Math.floor(fit) : fit);
    this.left = Math.floor((width - size * across) / 2);
    const [least, most] = this.range();
    const [cold, hot] = [rgb("cold"), rgb("hot")];
    const heat = (amount) => Math.max(0, amount - least) / (most - least);
    const shade = (amount) => `rgb(${cold.map((low, i) => Math.round(low + (hot[i] - low) * heat(amount)))})`;
    const gap = size >= 6 ? 1 : 0;
    this.amounts(this.run).forEach((amount, cell) => {
      if (!cells.members[cell]) return;
      const [x, y] = [this.left + (cell % across) * size, Math.floor(cell / across) * size];
      if (this.links && size >= ROOMY_CELL) return this.paintRouter(pen, cell, x + size / 2, y + size / 2, shade);
      pen.fillStyle = shade(amount);
      pen.fillRect(x, y, size - gap, size - gap);
    });
    if (view.tile !== null) {
      const [x, y] = [view.tile % tilesAcross, view.tile / tilesAcross].map((at) => Math.floor(at / bin) * size);
      Object.assign(pen, { strokeStyle: colour("critical"), lineWidth: 2 });
      if (y < down * size) pen.strokeRect(this.left + x, y, size - gap, size - gap);
    }
    this.paintScale(pen, width / 2, height - 10, least, most);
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

  paintScale(pen, middle, y, least, most) {
    const ramp = pen.createLinearGradient(middle - 80, 0, middle + 80, 0);
    ramp.addColorStop(0, colour("cold"));
    ramp.addColorStop(1, colour("hot"));
    pen.fillStyle = ramp;
    pen.fillRect(middle - 80, y - 4, 160, 8);
    pen.fillStyle = colour("muted");
    const unit = this.links ? "words" : this.measure === "sram" ? "bytes" : "cycles";
    pen.fillText(`${count(most)} ${unit}`, middle + 86, y);
    pen.textAlign = "right";
    pen.fillText(least ? `${count(least)} or fewer` : "0", middle - 86, y);
  }

  cellAt({ offsetX, offsetY }) {
    const { across, cells } = this.run.heat;
    const [x, y] = [offsetX - this.left, offsetY].map((at) => Math.floor(at / this.size));
    return x >= 0 && x < across && cells.members[y * across + x] ? y * across + x : null;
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
    const doing = { compute: "computing", transfer: "moving data", waiting: "waiting" };
    const times = Object.entries(doing).map(([measure, text]) => `${text}: ${count(cells[measure][cell])} cycles`);
    return [title, ...(this.run.cycles === null ? [] : times), `SRAM: ${count(cells.sram[cell])} bytes`];
  }
}
