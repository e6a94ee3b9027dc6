// The dot on each node from which an edge is dragged.

import { fill, set, svg } from "../dom.js";

const SLOP = 6;

/** `connect` is given two paths, or after a tap only the first. Gives the function that redraws. */
export function ports(board, connect) {
  const [dots, line] = [svg("g"), svg("path.dragged")];
  const layer = svg("g.ports", { "aria-hidden": "true" }, line, dots);
  board.view.layers.dots.after(layer);
  let drag = null;

  const under = ({ clientX, clientY }) => {
    const found = document.elementsFromPoint(clientX, clientY).map((one) => one.closest(".item")).find(Boolean);
    return found?.item.path === drag.path ? null : found;
  };
  const aim = (target) => {
    drag.target?.classList.remove("aimed");
    drag.target = target;
    target?.classList.add("aimed");
  };
  const onpointerdown = (event) => {
    event.stopPropagation();
    drag = { ...event.target.closest(".port").port, down: event };
    layer.setPointerCapture(event.pointerId);
  };
  const onpointermove = (event) => {
    if (!drag) return;
    drag.moved ||= Math.hypot(event.clientX - drag.down.clientX, event.clientY - drag.down.clientY) > SLOP;
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(layer.getScreenCTM().inverse());
    const bend = Math.max(30, Math.abs(x - drag.x) / 2);
    set(line, { d: `M${drag.x} ${drag.y}C${drag.x + bend} ${drag.y} ${x - bend} ${y} ${x} ${y}` });
    aim(under(event));
  };
  const end = (event) => {
    if (!drag) return;
    const { path, moved, target } = drag;
    aim(null);
    set(line, { d: null });
    drag = null;
    if (event.type === "pointerup" && (target || !moved)) connect(path, target?.item.path);
  };
  set(layer, { onpointerdown, onpointermove, onpointerup: end, onpointercancel: end });

  const dot = ({ item: { path, box, open } }) => {
    const port = { path, x: box.x + box.w, y: box.y + (open ? 19 : box.h / 2) };
    const shape = [svg("title", `Drag an edge from ${path}`), svg("circle.reach", { cx: 4, r: 14 }), svg("circle", { r: 5 })];
    return Object.assign(svg("g.port", { "data-port": path, transform: `translate(${port.x} ${port.y})` }, shape), { port });
  };
  return () => drag || fill(dots, [...board.view.items.values()].filter(({ item }) => item.parent).map(dot));
}
