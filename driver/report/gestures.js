// The pointer, fingers, the wheel and the keys on a timeline.

const CLICK_SLACK = 4; // pixels that a press may wander and still be a click
const NARROWEST_PINCH = 10;

const KEYS = {
  "+": () => zoomTime(2),
  "=": () => zoomTime(2),
  "-": () => zoomTime(0.5),
  PageUp: () => zoomRows(4),
  PageDown: () => zoomRows(0.25),
  ArrowLeft: () => pan(-0.2, 0),
  ArrowRight: () => pan(0.2, 0),
  ArrowUp: () => pan(0, -0.2),
  ArrowDown: () => pan(0, 0.2),
};

function listenTo(lane, onClick) {
  const { canvas } = lane;
  const across = (pixels) => pixels / (lane.width - GUTTER);
  const down = (pixels) => pixels / (lane.height - ROWS_TOP);
  const presses = new Map(); // by pointer: where it was last seen
  let dragged = false;

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    dragged = presses.size > 0;
    presses.set(event.pointerId, { x: event.offsetX, y: event.offsetY });
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const [before, now] = [presses.get(event.pointerId), { x: event.offsetX, y: event.offsetY }];
    showTooltip(event, before ? null : lane.hit(now.x, now.y).lines);
    if (!before || (!dragged && Math.hypot(before.x - now.x, before.y - now.y) < CLICK_SLACK)) return;
    dragged = true;
    presses.set(event.pointerId, now);
    const other = [...presses.values()].find((press) => press !== now);
    if (other) pinch(before, now, other);
    else pan(across(before.x - now.x), down(before.y - now.y));
  });
  canvas.addEventListener("pointerup", (event) => {
    if (!presses.delete(event.pointerId) || dragged) return;
    const hit = lane.hit(event.offsetX, event.offsetY);
    showTooltip(event, hit.lines);
    onClick(hit);
  });
  canvas.addEventListener("pointercancel", (event) => presses.delete(event.pointerId));
  hideTooltipOnLeaving(canvas);

  // Fingers side by side zoom time, and one above the other tiles. What is under the still one stays there.
  function pinch(before, now, still) {
    const gap = (press, axis) => Math.max(NARROWEST_PINCH, Math.abs(press[axis] - still[axis]));
    const factor = (axis) => gap(now, axis) / gap(before, axis);
    if (gap(now, "x") >= gap(now, "y")) zoomTime(factor("x"), clamp(across(still.x - GUTTER), 0, 1));
    else zoomRows(factor("y"), clamp(down(still.y - ROWS_TOP), 0, 1));
  }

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
