// Keeps the zoom and the selections in the page's address, so that a reload or a link shows the same.

const ADDRESS_DELAY = 100; // ms; browsers limit how often an address may change

function addressOfView() {
  const measure = document.getElementById("measure");
  const fields = {
    time: view.time[1] - view.time[0] < view.total ? view.time.map((time) => +time.toFixed(3)).join("_") : null,
    rows: view.rows[1] - view.rows[0] < 1 ? view.rows.map((share) => +share.toFixed(8)).join("_") : null,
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
  const windowOf = (name, smallest, total) => {
    const [from, to] = (fields.get(name) ?? "").split("_").map(Number);
    return Number.isFinite(to - from) && from < to ? zoomed([from, to], 1, 0, smallest, total) : [0, total];
  };
  view.time = windowOf("time", FEWEST_CYCLES, view.total);
  view.rows = windowOf("rows", view.fewestRows, 1);
  const measure = document.getElementById("measure");
  measure.selectedIndex = Math.max(0, [...measure.options].findIndex(({ value }) => value === fields.get("measure")));
  const [run, step, line, tile] = ["run", "step", "line", "tile"].map(number);
  pick(runs, runs[run]?.steps[step] ? { run, step } : runs[run] && line ? { run, line } : null);
  selectTile(runs, hasTile(runs, tile) ? tile : null);
}

function keepViewInAddress(runs) {
  restoreView(runs);
  let [written, known, timer] = [addressOfView(), location.hash, null];
  addEventListener("hashchange", () => {
    known = location.hash;
    restoreView(runs);
  });
  const write = () => {
    timer = null;
    // A new address whose event is still on its way must not be written over.
    if (written === addressOfView() || known !== location.hash) return;
    written = addressOfView();
    history.replaceState(null, "", `#${written}`);
    known = location.hash;
  };
  painters.push(() => (timer ??= setTimeout(write, ADDRESS_DELAY)));
}
