// One run's timeline: a ribbon that names the steps of the critical path, and under it a row for each tile.

const GUTTER = 74;
const RIBBON = 20;
const ROWS_TOP = RIBBON + 4;

const xOf = (time, width) => GUTTER + ((time - view.time[0]) / (view.time[1] - view.time[0])) * (width - GUTTER);

function paintAxis(canvas) {
  const { pen, width, height } = surface(canvas);
  const [from, to] = view.time;
  const rough = Math.max(1, ((to - from) * Math.max(70, pen.measureText(count(to)).width * 1.6)) / Math.max(1, width - GUTTER));
  const power = 10 ** Math.floor(Math.log10(rough));
  const tick = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
  pen.fillStyle = colour("muted");
  pen.fillText(DATA.unit, 0, 10);
  pen.textAlign = "center";
  for (let time = Math.ceil(from / tick) * tick; time <= to; time += tick) {
    const x = xOf(time, width);
    pen.fillRect(Math.round(x), height - 6, 1, 4);
    const half = pen.measureText(count(time)).width / 2;
    pen.fillText(count(time), clamp(x, pen.measureText(DATA.unit).width + 6 + half, width - half), 10);
  }
}

class Lane {
  constructor(canvas, run) {
    Object.assign(this, { canvas, run });
  }

  x(cycle) {
    return clamp(xOf(cycle * this.run.tick, this.width), GUTTER - 4, this.width + 4);
  }

  y(row) {
    const [top, bottom] = view.rows[this.run.number];
    return ROWS_TOP + ((row / this.run.rows.tile.length - top) / (bottom - top)) * (this.height - ROWS_TOP);
  }

  rowAt(y) {
    return (y - this.y(0)) / (this.y(1) - this.y(0));
  }

  paint() {
    const { pen, width, height } = surface(this.canvas);
    Object.assign(this, { width, height });
    if (width <= GUTTER) return;
    this.paintGutter(pen);
    this.clipped(pen, 0, () => this.paintRibbon(pen));
    this.clipped(pen, ROWS_TOP, () => {
      pen.fillStyle = colour("idle");
      pen.fillRect(GUTTER, ROWS_TOP, this.x(this.run.cycles) - GUTTER, height);
      for (const block of this.run.merged) this.paintMerged(pen, block);
      pen.imageSmoothingEnabled = false;
      pen.drawImage(rasterise(this.run, width - GUTTER, height - ROWS_TOP), GUTTER, ROWS_TOP);
      this.paintPath(pen);
      for (const block of this.run.merged) this.labelMerged(pen, block);
      this.paintSelection(pen);
    });
  }

  clipped(pen, top, paint) {
    pen.save();
    pen.beginPath();
    pen.rect(GUTTER, top, this.width, this.height);
    pen.clip();
    paint();
    pen.restore();
  }

  paintGutter(pen) {
    const { tile } = this.run.rows;
    pen.save();
    pen.fillStyle = colour("muted");
    pen.textAlign = "right";
    pen.fillText("step", GUTTER - 6, RIBBON / 2);
    const stride = Math.ceil(24 / (this.y(1) - this.y(0)));
    for (let row = Math.floor(this.rowAt(ROWS_TOP) + 1e-6), lowest = 0; row < tile.length; row += stride) {
      const y = Math.max(this.y(row + 0.5), ROWS_TOP + 6);
      if (y > this.height - 5) break;
      if (y > lowest) pen.fillText(`tile ${tile[row]}`, GUTTER - 6, y);
      lowest = y + 12;
    }
    if (this.run.label) {
      pen.fillStyle = colour("ink");
      pen.beginPath();
      pen.roundRect(0, 0, 22, RIBBON, 4);
      pen.fill();
      Object.assign(pen, { fillStyle: colour("card"), textAlign: "center", font: `bold 13px ${STYLE.fontFamily}` });
      pen.fillText(this.run.label, 11, RIBBON / 2 + 1);
    }
    pen.restore();
  }

  // The path's visible segments. Of those that end within one pixel, only the first is given.
  *segments() {
    const { start, end } = this.run.path;
    const [from, to] = cyclesInView(this.run);
    const cyclesPerPixel = (to - from) / (this.width - GUTTER);
    for (let i = firstAbove(end, from); start[i] < to; i = firstAbove(end, end[i] + cyclesPerPixel)) yield i;
  }

  paintRibbon(pen) {
    const { step, start, end } = this.run.path;
    const visits = [];
    for (const i of this.segments()) {
      if (visits.at(-1)?.step === step[i]) visits.at(-1).right = this.x(end[i]);
      else visits.push({ step: step[i], left: this.x(start[i]), right: this.x(end[i]) });
    }
    for (const { step: number, left, right } of visits) {
      pen.fillStyle = colour(view.steps?.[this.run.number].has(number) ? "marked" : "rule");
      pen.fillRect(left, 0, Math.max(1, right - left - 1), RIBBON);
      const from = Math.max(left, GUTTER) + 4;
      pen.fillStyle = colour("ink");
      pen.fillText(shortened(pen, this.run.steps[number].name, right - from - 3), from, RIBBON / 2 + 1);
    }
  }

  paintPath(pen) {
    const { row, start, end } = this.run.path;
    const [along, across] = [new Path2D(), new Path2D()];
    for (const i of this.segments()) {
      // Where all rows are in view, the first and last are drawn just inside the edge.
      const exact = this.y(row[i] + 0.5);
      const y = exact >= ROWS_TOP && exact <= this.height ? clamp(exact, ROWS_TOP + 2, this.height - 2) : exact;
      if (this.run.merged.some((block) => start[i] >= block.start && start[i] < block.end)) {
        across.moveTo(this.x(end[i]), y);
        continue;
      }
      across.lineTo(this.x(start[i]), y);
      across.moveTo(this.x(end[i]), y);
      along.moveTo(this.x(start[i]), y);
      along.lineTo(this.x(end[i]), y);
    }
    const strokes = [[along, colour("card"), 4.5], [across, colour("critical"), 0.8], [along, colour("critical"), 2.5]];
    for (const [line, strokeStyle, lineWidth] of strokes) Object.assign(pen, { strokeStyle, lineWidth }).stroke(line);
  }

  paintMerged(pen, block) {
    const hatch = new OffscreenCanvas(8, 8).getContext("2d");
    hatch.fillStyle = colour("edge");
    for (let i = 0; i < 8; i++) hatch.fillRect(i, 7 - i, 1, 1);
    pen.fillStyle = pen.createPattern(hatch.canvas, "repeat");
    pen.fillRect(this.x(block.start), ROWS_TOP, this.x(block.end) - this.x(block.start), this.height);
  }

  labelMerged(pen, block) {
    const [left, right, y] = [this.x(block.start), this.x(block.end), (ROWS_TOP + this.height) / 2];
    const text = shortened(pen, mergedTitle(block), right - left - 16);
    if (!text) return;
    const width = pen.measureText(text).width;
    pen.fillStyle = colour("card");
    pen.fillRect((left + right - width) / 2 - 6, y - 11, width + 12, 22);
    pen.fillStyle = colour("ink");
    pen.fillText(text, (left + right - width) / 2, y);
  }

  paintSelection(pen) {
    const row = this.run.rows.tile.indexOf(view.tile);
    if (row < 0) return;
    Object.assign(pen, { strokeStyle: colour("ink"), lineWidth: 1 });
    pen.strokeRect(GUTTER - 1, this.y(row) - 1, this.width, this.y(row + 1) - this.y(row) + 2);
  }

  // What is under a point: its `tile` and `step`, where it has them, whether it is `onRibbon`, and the `lines` of a tooltip.
  hit(x, y) {
    const { run } = this;
    const { path, rows, spans } = run;
    if (x < GUTTER) return {};
    const [from, to] = cyclesInView(run);
    const time = from + ((x - GUTTER) / (this.width - GUTTER)) * (to - from);
    if (y < ROWS_TOP) {
      const i = firstAbove(path.end, time);
      if (i === path.end.length) return {};
      const doing = `${ACTIVITIES[KINDS[path.kind[i]]]} for ${lasting(run, path.end[i] - path.start[i])}`;
      const lines = [...describeStep(run, path.step[i]), `critical path: ${tileName(run, path.tile[i])}, ${doing}`];
      return { tile: path.tile[i], step: path.step[i], onRibbon: true, lines };
    }
    const row = clamp(Math.floor(this.rowAt(y)), 0, rows.tile.length - 1);
    const tile = rows.tile[row];
    const overSends = this.rowAt(y) - row >= 1 - SEND_STRIP;
    let found = -1;
    for (let i = rows.first[row]; i < rows.first[row + 1] && spans.start[i] <= time; i++) {
      if (spans.count[i] > 1 || spans.start[i] + spans.length[i] <= time) continue;
      if (found < 0 || (spans.kind[i] === SEND) === overSends) found = i;
    }
    if (found >= 0) return { tile, step: spans.step[found], lines: describeSpan(run, tile, found) };
    const block = run.merged.find(({ start, end }) => start <= time && time < end);
    if (block) return { tile, lines: [mergedTitle(block), "Only totals are kept. Click for this tile's."] };
    return { tile, lines: [tileName(run, tile), `${time < run.cycles ? "idle" : "finished"} at ${lasting(run, time)}`] };
  }
}

const mergedTitle = (block) => `passes ${count(block.pass)} onwards, merged`;

function shortened(pen, text, room) {
  if (room < 16) return "";
  const width = pen.measureText(text).width;
  if (width <= room) return text;
  const letters = Math.floor((text.length * (room - 10)) / width);
  return letters < 3 ? "" : `${text.slice(0, letters)}…`;
}
