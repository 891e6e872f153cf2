// Turns spans into pixels. A pixel takes the mean colour of all that it covers, so no tile or brief span is skipped,
// and a span costs the same to draw however long it is.

const FADED = 0.2; // the opacity of spans outside the steps picked out
const ROOMY_ROW = 6; // pixels from which a row has a gap, and a strip for its sends
const SEND_STRIP = 0.3; // of a row

// Adds one row's spans to `changes`: by pixel, how red, green, blue and opacity differ from the pixel before.
function addRow(changes, run, row, width, sends, shades) {
  const { start, length, kind, step, stalled, count: calls } = run.spans;
  const [from, to] = cyclesInView(run);
  const scale = width / (to - from);
  const picked = view.steps?.[run.number];
  for (let i = run.rows.first[row], last = run.rows.first[row + 1]; i < last && start[i] < to; i++) {
    const end = start[i] + length[i];
    if (end <= from || calls[i] > 1 || (kind[i] === SEND) !== sends) continue;
    const opacity = !picked || picked.has(step[i]) ? 1 : FADED;
    // A transfer queues before its data moves, and a launch follows a gap.
    const moving = clamp((start[i] + stalled[i] - from) * scale, 0, width);
    if (stalled[i] && !sends) {
      const shade = kind[i] === LAUNCH ? shades.gap : shades[WAIT];
      addEdge(changes, Math.max(0, (start[i] - from) * scale), shade, opacity);
      addEdge(changes, moving, shade, -opacity);
    }
    addEdge(changes, moving, shades[kind[i]], opacity);
    addEdge(changes, Math.min(width, (end - from) * scale), shades[kind[i]], -opacity);
  }
}

function addEdge(changes, x, shade, opacity) {
  const pixel = Math.floor(x);
  const later = (x - pixel) * opacity;
  const here = opacity - later;
  for (let channel = 0; channel < 4; channel++) {
    const amount = channel < 3 ? shade[channel] : 1;
    changes[4 * pixel + channel] += here * amount;
    changes[4 * pixel + 4 + channel] += later * amount;
  }
}

// Pixels that nothing covers keep what they had.
function paintLine(pixels, changes, rows) {
  let red = 0, green = 0, blue = 0, opacity = 0;
  for (let at = 0; at < pixels.length; at += 4) {
    red += changes[at];
    green += changes[at + 1];
    blue += changes[at + 2];
    opacity += changes[at + 3];
    if (opacity < 1e-6) continue;
    pixels[at] = red / opacity;
    pixels[at + 1] = green / opacity;
    pixels[at + 2] = blue / opacity;
    pixels[at + 3] = (255 * opacity) / rows;
  }
}

function rasterise(run, width, height) {
  const image = new ImageData(width, height);
  const total = run.rows.tile.length;
  const [from, to] = view.rows[run.number];
  const top = from * total;
  const rowsPerPixel = ((to - from) * total) / height;
  const roomy = 1 / rowsPerPixel >= ROOMY_ROW;
  const changes = new Float64Array(4 * (width + 2));
  const line = new Uint8ClampedArray(4 * width);
  const shades = { ...KINDS.map(rgb), gap: rgb("gap") };
  let drawn = null;
  for (let y = 0; y < height; y++) {
    const position = top + y * rowsPerPixel;
    const first = Math.min(total - 1, Math.floor(position));
    const next = Math.min(total, Math.floor(position + rowsPerPixel + 1e-9));
    if (roomy && next > first) continue;
    const withSends = roomy && position - first >= 1 - SEND_STRIP;
    const content = `${first} ${next > first + 1} ${withSends}`;
    if (content !== drawn) {
      const last = Math.max(next, first + 1);
      line.fill(0);
      for (const sends of withSends ? [false, true] : [false]) {
        changes.fill(0);
        for (let row = first; row < last; row++) addRow(changes, run, row, width, sends, shades);
        paintLine(line, changes, last - first);
      }
      drawn = content;
    }
    image.data.set(line, 4 * width * y);
  }
  const picture = new OffscreenCanvas(width, height);
  picture.getContext("2d").putImageData(image, 0, 0);
  return picture;
}
