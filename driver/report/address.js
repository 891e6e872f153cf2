// Keeps the zoom and the selections in the page's address, so that a reload or a link shows the same,
// and the browser's Back undoes a jump across the page.

const ADDRESS_DELAY = 100; // ms; browsers limit how often an address may change

function addressOfView() {
  const measure = document.getElementById("measure");
  const fields = {
    time: view.time[1] - view.time[0] < view.total ? view.time.map((time) => +time.toFixed(3)).join("_") : null,
    rows: view.rows.some(([from, to]) => to - from < 1) ? view.rows.flat().map((share) => +share.toFixed(8)).join("_") : null,
    tile: view.tile,
    ...view.pick,
    measure: measure.selectedIndex ? measure.value : null,
  };
  return String(new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== null)));
}

// An address may be mistyped, or be that of another report. What does not fit this one is left out.
function restoreView(runs) {
  const fields = new URLSearchParams(location.hash.slice(1));
  const number = (name) => (/^\d+$/.test(fields.get(name)) ? Number(fields.get(name)) : undefined);
  const windowOf = (name, smallest, total, at = 0) => {
    const [from, to] = (fields.get(name) ?? "").split("_").slice(2 * at).map(Number);
    return Number.isFinite(to - from) && from < to ? zoomed([from, to], 1, 0, smallest, total) : [0, total];
  };
  view.time = windowOf("time", FEWEST_CYCLES, view.total);
  view.rows = runs.map(({ number }) => windowOf("rows", view.fewestRows[number], 1, number));
  const measure = document.getElementById("measure");
  measure.selectedIndex = Math.max(0, [...measure.options].findIndex(({ value }) => value === fields.get("measure")));
  const [run, step, program, line, tile] = ["run", "step", "program", "line", "tile"].map(number);
  const steps = runs[run]?.steps ?? [];
  pick(runs, steps[step] ? { run, step } : steps[program] ? { run, program } : steps.length && line ? { run, line } : null);
  selectTile(runs, hasTile(runs, tile) ? tile : null);
}

const address = { written: "", known: "", timer: null };
const origins = []; // by depth in the history: the control that each jump left from

const depthInHistory = () => history.state?.depth ?? 0;

function writeAddress() {
  address.timer = null;
  // A new address whose event is still on its way must not be written over.
  if (address.written === addressOfView() || address.known !== location.hash) return;
  address.written = addressOfView();
  history.replaceState(history.state, "", `#${address.written}`);
  address.known = location.hash;
}

// Call it before the view changes. Going back then restores the view, and gives the focus to `origin`.
function beginJump(origin) {
  writeAddress();
  origins.length = depthInHistory();
  origins.push(origin);
  history.pushState({ depth: origins.length }, "");
}

function keepViewInAddress(runs) {
  restoreView(runs);
  Object.assign(address, { written: addressOfView(), known: location.hash });
  addEventListener("popstate", () => {
    restoreView(runs);
    Object.assign(address, { written: addressOfView(), known: location.hash });
    const origin = origins[depthInHistory()];
    if (origin) (origin.isConnected ? origin : document.querySelector(".lane")).focus({ preventScroll: true });
  });
  painters.push(() => (address.timer ??= setTimeout(writeAddress, ADDRESS_DELAY)));
}
