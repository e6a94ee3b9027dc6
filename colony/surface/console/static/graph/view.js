// The SVG of a laid-out graph. Elements last from one layout to the next, and glide between them.

import { set, svg } from "../dom.js";
import { Camera } from "./camera.js";
import { curves } from "./curves.js";
import { around, PADDING } from "./layout.js";
import { drawItem, drawWire } from "./shapes.js";
import { ancestors, showing } from "./tree.js";

const GLIDE_MS = 260;
const MOST_GLIDING = 200;
// With more wires than this passing behind boxes, those are faint unless selected or busy.
const MOST_UNROUTED = 100;

export const calm = matchMedia("(prefers-reduced-motion: reduce)");

const between = (from, to, t) =>
  Object.fromEntries(Object.keys(to).map((key) => [key, from[key] + (to[key] - from[key]) * t]));

export class View {
  layers = { frames: svg("g"), wires: svg("g"), boxes: svg("g"), dots: svg("g.dots") };
  #world = svg("g", Object.values(this.layers));
  element = svg("svg.canvas", { tabindex: 0, role: "group", "aria-label": "Graph" }, this.#world);
  camera = new Camera(this.element, this.#world);

  /** By path, each with its `item` and the `box` at which it is drawn just now. */
  items = new Map();
  /** By key, each with its `wire`. */
  wires = new Map();
  #frame = 0;
  /** The pose that the camera is on its way to. */
  #heading = null;

  /** Show a new layout, and take the camera to `pose` if there is one. */
  show(root, wires, pose) {
    const items = showing(root);
    const gliding = this.items.size > 0 && items.length <= MOST_GLIDING && !calm.matches;
    const sync = (elements, keys) => {
      for (const [key, element] of elements) if (!keys.has(key)) elements.delete(key) && element.remove();
    };
    sync(this.items, new Set(items.map((item) => item.path)));
    sync(this.wires, wires);
    for (const item of items) {
      const element =
        this.items.get(item.path) ?? svg("g.item", { "data-path": item.path, tabindex: 0, role: "button" });
      const layer = item.open ? this.layers.frames : this.layers.boxes;
      if (element.parentNode !== layer) {
        const focused = element === document.activeElement;
        layer.append(element);
        if (focused) element.focus();
      }
      this.items.set(item.path, Object.assign(element, { item }));
    }
    const crowded = [...wires.values()].filter((wire) => !wire.route).length > MOST_UNROUTED;
    for (const [key, wire] of wires) {
      const ends = { "data-from": wire.from.path, "data-to": wire.to.path };
      const element = this.wires.get(key) ?? this.layers.wires.appendChild(svg("g.wire", ends));
      this.wires.set(key, Object.assign(element, { wire }));
      element.classList.toggle("faint", crowded && !wire.route);
      drawWire(element, wire);
    }
    this.#glide(items, pose ?? this.#heading, gliding);
  }

  /** Draw `item` displaced from its place in the layout, with the frames around it stretched. */
  displace(item, dx, dy) {
    cancelAnimationFrame(this.#frame);
    this.#heading = null;
    const boxes = new Map(showing(item).map((one) => [one, { ...one.box, x: one.box.x + dx, y: one.box.y + dy }]));
    let inner = boxes.get(item);
    for (const hive of ancestors(item).slice(0, -1)) {
      const { side, top, bottom } = PADDING;
      const padded = { x: inner.x - side, y: inner.y - top, w: inner.w + 2 * side, h: inner.h + top + bottom };
      boxes.set(hive, (inner = around([hive.box, padded])));
    }
    this.#paint((one) => boxes.get(one) ?? one.box, (wire) => !boxes.has(wire.from) && !boxes.has(wire.to));
  }

  #glide(items, pose, gliding) {
    cancelAnimationFrame(this.#frame);
    const start = new Map(items.map((item) => [item, this.items.get(item.path).box ?? item.box]));
    const still = items.every((item) => JSON.stringify(start.get(item)) === JSON.stringify(item.box));
    const [began, { x, y, k }] = [performance.now(), this.camera];
    const step = () => {
      const passed = gliding && (pose || !still) ? Math.min(1, (performance.now() - began) / GLIDE_MS) : 1;
      const t = 1 - (1 - passed) ** 3;
      const boxes = new Map(items.map((item) => [item, t < 1 ? between(start.get(item), item.box, t) : item.box]));
      this.#paint((item) => boxes.get(item), () => still || t === 1);
      if (pose) this.camera.moveTo(between({ x, y, k }, pose, t));
      set(this.element, { "aria-busy": String(t < 1) });
      this.#heading = t < 1 ? pose : null;
      if (t < 1) this.#frame = requestAnimationFrame(step);
    };
    step();
  }

  #paint(boxOf, isRouted) {
    const update = (element, name, value) => element.getAttribute(name) === value || element.setAttribute(name, value);
    for (const element of this.items.values()) {
      const box = (element.box = boxOf(element.item));
      update(element, "transform", `translate(${box.x} ${box.y})`);
      drawItem(element, element.item, box);
    }
    const wires = [...this.wires.values()].map((element) => element.wire);
    curves(wires, boxOf, isRouted, (wire, line, arrow) => {
      const { children } = this.wires.get(wire.key);
      [line, line, line, arrow].forEach((path, n) => update(children[n], "d", path));
    });
  }
}
