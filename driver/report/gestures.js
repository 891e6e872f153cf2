// The pointer, the wheel and the keys on a timeline.

const CLICK_SLACK = 4; // pixels that a press may wander and still be a click

const KEYS = {
  "+": () => zoomTime(2),
  "=": () => zoomTime(2),
  "-": () => zoomTime(0.5),
  ArrowLeft: () => pan(-0.2, 0),
  ArrowRight: () => pan(0.2, 0),
  ArrowUp: () => pan(0, -0.2),
  ArrowDown: () => pan(0, 0.2),
};

function listenTo(lane, onClick) {
  const { canvas } = lane;
  const across = (pixels) => pixels / (lane.width - GUTTER);
  const down = (pixels) => pixels / (lane.height - ROWS_TOP);
  let press = null;

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    press = { x: event.clientX, y: event.clientY, dragged: false };
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    showTooltip(event, press ? null : lane.hit(event.offsetX, event.offsetY).lines);
    if (!press) return;
    const [dx, dy] = [press.x - event.clientX, press.y - event.clientY];
    if (!press.dragged && Math.hypot(dx, dy) < CLICK_SLACK) return;
    pan(across(dx), down(dy));
    press = { x: event.clientX, y: event.clientY, dragged: true };
  });
  canvas.addEventListener("pointerup", (event) => {
    if (press && !press.dragged) onClick(lane.hit(event.offsetX, event.offsetY));
    press = null;
  });
  canvas.addEventListener("pointercancel", () => (press = null));
  canvas.addEventListener("pointerleave", (event) => showTooltip(event, null));

  // A plain wheel is left to scroll the page. Browsers report a pinch as a wheel with Ctrl held.
  const onWheel = (event) => {
    const factor = 2 ** (-clamp(event.deltaY || event.deltaX, -60, 60) / 80);
    if (event.shiftKey) zoomRows(factor, clamp(down(event.offsetY - ROWS_TOP), 0, 1));
    else if (event.ctrlKey || event.metaKey) zoomTime(factor, clamp(across(event.offsetX - GUTTER), 0, 1));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(across(event.deltaX), 0);
    else return;
    event.preventDefault();
    showTooltip(event, null);
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
  canvas.addEventListener("keydown", (event) => {
    if (!KEYS[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    KEYS[event.key]();
  });
}
