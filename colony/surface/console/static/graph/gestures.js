// Mouse, touch and keyboard on the graph.

const SLOP = 4;
const GRID = 8;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

export function listen(board) {
  const { view } = board;
  const { camera, element: canvas } = view;
  const itemAt = (target) => target.closest(".item")?.item;
  const pointers = new Map();
  let press = null;

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button > 1) return;
    pointers.set(event.pointerId, event);
    if (press?.dragged) return;
    const item = event.button === 0 && event.target.closest(".grip") && itemAt(event.target);
    press = { event, item: board.movable(item) ? item : null, moved: pointers.size > 1 };
  });

  canvas.addEventListener("pointermove", (event) => {
    const last = pointers.get(event.pointerId);
    if (!last || !press) return;
    const [dx, dy] = [event.clientX - press.event.clientX, event.clientY - press.event.clientY];
    if (!press.moved && Math.hypot(dx, dy) < SLOP) return;
    press.moved = true;
    canvas.setPointerCapture(event.pointerId);
    const other = [...pointers.values()].find(({ pointerId }) => pointerId !== event.pointerId);
    pointers.set(event.pointerId, event);
    if (other) {
      const gap = ({ clientX, clientY }) => Math.hypot(clientX - other.clientX, clientY - other.clientY) || 1;
      camera.zoom(gap(event) / gap(last), other.clientX, other.clientY);
    } else if (press.item) {
      press.dragged = board.hold(press.item.path);
      press.by = [dx / camera.k, dy / camera.k];
      if (press.dragged) view.displace(press.dragged, ...press.by);
    } else {
      camera.pan(event.clientX - last.clientX, event.clientY - last.clientY);
    }
  });

  const release = (event) => {
    if (!pointers.delete(event.pointerId) || !press) return;
    const { event: down, moved, dragged, by } = press;
    press = null;
    if (dragged) board.drop(dragged, ...by);
    if (moved || event.type === "pointercancel") return;
    if (down.target.closest(".toggle")) board.toggle(itemAt(down.target));
    else board.select(down.target.closest(".wire")?.wire ?? itemAt(down.target));
  };
  for (const name of ["pointerup", "pointercancel", "pointerleave"]) canvas.addEventListener(name, release);

  // A tap has selected by now. Its click would press whatever the panel has put under the finger.
  canvas.addEventListener("touchend", (event) => event.cancelable && event.preventDefault());

  canvas.addEventListener("dblclick", ({ target }) => {
    if (itemAt(target) && !target.closest(".toggle")) board.toggle(itemAt(target));
  });

  canvas.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      // A pinch on a trackpad arrives as small steps with the control key.
      const pixels = event.deltaY * (event.deltaMode ? 32 : event.ctrlKey ? 5 : 1);
      camera.zoom(2 ** (-Math.max(-200, Math.min(200, pixels)) / 400), event.clientX, event.clientY);
    },
    { passive: false },
  );

  canvas.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const item = itemAt(event.target);
    const [dx, dy] = ARROWS[event.key] ?? [];
    const act = {
      Enter: () => board.select(item),
      " ": () => item && board.toggle(item),
      Escape: () => board.select(null),
      "+": () => camera.zoom(1.25),
      "=": () => camera.zoom(1.25),
      "-": () => camera.zoom(0.8),
      0: () => board.fit(),
    }[event.key];
    if (act) act();
    else if (dx === undefined) return;
    else if (event.shiftKey && board.movable(item)) board.drop(item, dx * 2 * GRID, dy * 2 * GRID);
    else camera.pan(-dx * 60, -dy * 60);
    event.preventDefault();
  });
}
