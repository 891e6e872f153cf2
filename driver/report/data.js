// Unpacks the columns that packing.py wrote, and describes what is in them.

const DATA = JSON.parse(document.getElementById("data").textContent);
const KINDS = DATA.kinds;
const [SEND, WAIT, LAUNCH] = ["send", "wait", "launch"].map((kind) => KINDS.indexOf(kind));
const ACTIVITIES = {
  compute: "computing", transfer: "moving data", wait: "waiting", sync: "sync", send: "sending", launch: "launching",
};

const NUMBERS = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const count = (number) => NUMBERS.format(number);
const timeOf = (run, cycles) => count(cycles * run.tick);
const lasting = (run, cycles) => `${timeOf(run, cycles)} ${DATA.unit}`;
const clamp = (number, least, most) => Math.max(least, Math.min(most, number));

async function unpack({ layout, gzip }) {
  const text = atob(gzip);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Response(packed).body.pipeThrough(new DecompressionStream("gzip"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const columns = {};
  let offset = 0;
  for (const { name, length, least, most, width } of layout) {
    const column = new (least >= 0 && most < 2 ** 32 ? Uint32Array : Float64Array)(length).fill(least);
    for (let plane = 0; plane < width; plane++, offset += length) {
      addPlane(column, planes.subarray(offset, offset + length), 256 ** plane);
    }
    columns[name] = column;
  }
  return columns;
}

function addPlane(column, digits, weight) {
  for (let i = 0; i < digits.length; i++) column[i] += digits[i] * weight;
}

async function loadRun(packed, number) {
  const tables = [packed.rows, packed.spans, packed.path, packed.programs, packed.heat.cells];
  const [rows, spans, path, programs, cells] = await Promise.all(tables.map(unpack));
  const { advance } = spans;
  const start = new Float64Array(advance.length);
  for (let row = 0; row < rows.tile.length; row++) {
    for (let i = rows.first[row], time = 0; i < rows.first[row + 1]; i++) start[i] = time += advance[i];
  }
  return { ...packed, number, rows, spans: { ...spans, start }, path, programs, heat: { ...packed.heat, cells } };
}

// The index of the first entry of a sorted column that is above `value`.
function firstAbove(column, value) {
  let low = 0;
  for (let high = column.length; low < high; ) {
    const middle = (low + high) >>> 1;
    if (column[middle] > value) high = middle;
    else low = middle + 1;
  }
  return low;
}

function onCriticalPath(run, tile, span) {
  const { path, spans } = run;
  const end = spans.start[span] + spans.length[span];
  for (let i = firstAbove(path.end, spans.start[span]); path.start[i] < end; i++) {
    if (path.tile[i] === tile && path.step[i] === spans.step[span] && path.kind[i] === spans.kind[span]) return true;
  }
  return false;
}

const inArea = ({ heat, tiles }, tile) => tile < tiles && tile % heat.width < heat.columns && tile / heat.width < heat.rows;

function tileName(run, tile) {
  const { mesh, width } = run.heat;
  return `tile ${tile}` + (mesh ? ` (x ${tile % width}, y ${Math.floor(tile / width)})` : "");
}

function describeStep(run, number) {
  const { name, place } = run.steps[number];
  return [`Step ${number}: ${name}`, place].filter(Boolean);
}

function describeSpan(run, tile, span) {
  const { step, kind, start, length, size, stalled, pass } = run.spans;
  const name = KINDS[kind[span]];
  const held = kind[span] === LAUNCH ? "in the gap between programs" : "waiting for a busy port or link";
  const before = stalled[span] ? `${held} for ${lasting(run, stalled[span])}, and ` : "";
  const doing = `${before}${ACTIVITIES[name]} for ${lasting(run, length[span] - stalled[span])}`;
  return [
    ...describeStep(run, step[span]),
    `${tileName(run, tile)}: ${doing} from ${timeOf(run, start[span])}`,
    size[span] && `${count(size[span])} ${name === "compute" ? "elements" : "bytes"}`,
    run.steps[step[span]].passes > 1 && `pass ${count(pass[span])}`,
    onCriticalPath(run, tile, span) && "on the critical path",
  ].filter(Boolean);
}
