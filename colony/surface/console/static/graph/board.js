// The live graph: what is loaded, folded, selected and dragged. Only `#save` writes to the colony.

import { get, may, post } from "../api.js";
import { h, whenChanged } from "../dom.js";
import { toast } from "../widgets.js";
import { listen } from "./gestures.js";
import { around, layOut, PADDING } from "./layout.js";
import { touched, withPlan } from "./planned.js";
import { measure } from "./shapes.js";
import { controls } from "./toolbar.js";
import { showTraffic } from "./traffic.js";
import { ancestors, grow, showing, standIn, unfold, wireKey, wires } from "./tree.js";
import { View } from "./view.js";

const READABLE = { scale: 0.55, items: 120, depth: 4 };
const DOUBLE_CLICK_MS = 400;
const FOLDS = "colony.folds";
const EVENTS = ["mutation", "cell", "positions"];

export class Board {
  view = new View();
  graph = null;
  tree = null;
  positions = {};
  /** An item or a wire. */
  selected = null;
  #folds = JSON.parse(localStorage.getItem(FOLDS)) ?? {};
  #depth = null;
  #plan = null;
  #wires = new Map();
  #revealed = [];
  #lit = null;
  #held = false;
  #writes = 0;
  #saving = Promise.resolve();
  #sumUp;

  /** `onChange` is called after each drawing and each change of the selection. */
  constructor(page, onChange = () => {}) {
    this.onChange = onChange;
    const [floating, sumUp] = controls(page, this);
    this.#sumUp = sumUp;
    this.element = h("div.board", this.view.element, floating);
    this.loaded = new Promise((loaded) => {
      const take = whenChanged((graph, positions) => {
        Object.assign(this, { graph, positions });
        this.#draw();
        loaded();
      });
      const load = async () => {
        const writes = this.#writes;
        await this.#saving;
        const asked = [get("colony/graph", { scope: page.query.scope }), get("colony/positions")];
        const [{ graph }, { positions }] = await Promise.all(asked);
        if (writes === this.#writes && !page.signal.aborted) take(graph, positions, writes);
      };
      this.refresh = page.keep(load, { on: EVENTS, every: 3 });
    });
    // A click opens a panel, and nothing may move before what could be a second click.
    let resizing;
    new ResizeObserver(() => {
      clearTimeout(resizing);
      resizing = setTimeout(() => this.#draw(() => this.#pose() ?? this.#toSelected()), DOUBLE_CLICK_MS);
    }).observe(this.element);
    listen(this);
    showTraffic(page, this);
  }

  select(what) {
    this.selected = what ?? null;
    this.#highlight();
    this.onChange();
  }

  /** Select the node at `path`, unfolding and panning as far as it takes to see it. */
  find(path) {
    this.selected = { path };
    this.reveal([path]);
  }

  reveal(paths) {
    this.#revealed = paths;
    this.#draw(() => {
      const boxes = paths.map((path) => this.tree.items.get(path)).filter((item) => item?.parent).map((item) => item.box);
      const { camera } = this.view;
      const whole = camera.framing(this.tree.root.box);
      if (!boxes.length || (!camera.steered && whole.k >= READABLE.scale)) return this.#pose();
      camera.steered = true;
      return camera.shows(around(boxes)) ? null : camera.framing(around(boxes), 1);
    });
  }

  /** Dim all but these paths and these [from, to] pairs. Null for none. Those `working` pulse. */
  light(paths, pairs = [], working = []) {
    this.#lit = paths && { paths, pairs, working };
    this.#highlight();
  }

  preview(plan) {
    this.#plan = plan;
    if (plan && this.graph) this.reveal(touched(withPlan(this.graph, plan)));
    else this.#draw();
  }

  toggle(item) {
    if (item.parent && item.children.length) this.#fold([item], !item.open, this.#steady(item));
  }

  foldAll(open) {
    this.view.camera.steered = false;
    this.#fold([...(this.tree?.items.values() ?? [])].filter((item) => item.hive), open);
  }

  fit() {
    this.view.camera.steered = false;
    this.#draw();
  }

  movable(item) {
    return Boolean(item?.parent && item.node.id) && may("POST /colony/positions");
  }

  /** The item at `path`, for a drag. Nothing is drawn anew until `drop`. */
  hold(path) {
    const item = this.view.items.get(path)?.item;
    this.#held = Boolean(item);
    return item;
  }

  drop(item, dx, dy) {
    const at = { x: item.box.x + dx, y: item.box.y + dy };
    const { origin } = item.parent;
    this.#held = false;
    this.view.camera.steered = true;
    const place = { x: Math.round(at.x - origin.x), y: Math.round(at.y - origin.y) };
    this.#save({ [item.node.id]: place }, this.#steady(item, at));
  }

  /** Hand these items back to the automatic layout. */
  release(items) {
    this.#save(Object.fromEntries(items.map((item) => [item.node.id, null])));
  }

  #save(changes, pose) {
    this.positions = { ...this.positions, ...changes };
    this.#writes += 1;
    this.#draw(pose);
    this.#saving = this.#saving
      .then(() => post("colony/positions", { positions: changes }))
      .catch((error) => toast("bad", `The position is not saved. ${error.message}`))
      .then(() => void this.refresh());
  }

  #fold(hives, open, pose) {
    // What was unfolded to show something stays so, but now by the user's choice.
    for (const hive of this.#around(this.#revealed)) this.#folds[hive.node.id] = true;
    this.#revealed = [];
    for (const hive of hives) this.#folds[hive.node.id] = open;
    localStorage.setItem(FOLDS, JSON.stringify(this.#folds));
    this.#draw(pose);
  }

  #around(paths) {
    return paths.flatMap((path) => (this.tree?.items.has(path) ? ancestors(this.tree.items.get(path)) : []));
  }

  /** A pose in which `item` stays at the point of the window where `at` is now. */
  #steady(item, at = item.box) {
    return () => {
      const { x, y, k, steered } = this.view.camera;
      const box = this.tree.items.get(item.path)?.box;
      return steered && box ? { x: x + (at.x - box.x) * k, y: y + (at.y - box.y) * k, k } : this.#pose();
    };
  }

  #toSelected() {
    const { camera } = this.view;
    const item = this.tree.items.get(this.selected?.path);
    const box = item && !item.open && standIn(item).box;
    // A panel opens at the right, or on a phone below.
    const { clientWidth: width, clientHeight: height } = this.element;
    const hidden = box && (camera.x + (box.x + box.w) * camera.k > width || camera.y + (box.y + box.h) * camera.k > height);
    return hidden ? camera.framing(box, camera.k) : null;
  }

  #pose() {
    const { camera } = this.view;
    const { box, doors } = this.tree.root;
    // The root has no frame, so without doors its padding is only empty space.
    const spare = Object.keys(doors).length || !this.tree.root.children.length ? 0 : PADDING.side - 8;
    return camera.steered ? null : camera.framing({ ...box, x: box.x + spare, w: box.w - 2 * spare });
  }

  /** How many levels of hives can be open while the whole graph can still be read. */
  #readableDepth() {
    const { root } = this.tree;
    for (let depth = 0; depth < READABLE.depth; depth += 1) {
      unfold(root, depth + 1);
      if (showing(root).length > READABLE.items) return depth;
      layOut(root, wires(this.tree), {}, measure);
      if (this.view.camera.framing(root.box).k < READABLE.scale) return depth;
    }
    return READABLE.depth;
  }

  #draw(pose = () => this.#pose()) {
    if (!this.graph || this.#held) return;
    this.tree = grow(this.#plan ? withPlan(this.graph, this.#plan) : this.graph);
    this.#depth ??= this.#readableDepth();
    unfold(this.tree.root, this.#depth, this.#folds);
    for (const hive of this.#around(this.#revealed)) hive.open = true;
    this.#wires = wires(this.tree);
    layOut(this.tree.root, this.#wires, this.positions, measure);
    this.view.show(this.tree.root, this.#wires, pose());
    this.#sumUp();
    this.select(this.#wires.get(this.selected?.key) ?? this.tree.items.get(this.selected?.path));
  }

  #highlight() {
    if (!this.tree) return;
    const shown = (path) => this.tree.items.has(path) && standIn(this.tree.items.get(path));
    const chosen = this.selected?.path ? shown(this.selected.path) : this.selected;
    const items = new Set(this.#lit?.paths.map(shown));
    const working = new Set(this.#lit?.working.map(shown));
    const keys = new Set(this.#lit?.pairs.map((pair) => wireKey(...pair.map(shown))));
    for (const element of this.view.items.values()) {
      const { item } = element;
      element.classList.toggle("selected", item === chosen);
      element.classList.toggle("working", !item.open && working.has(item));
      element.classList.toggle("dim", Boolean(this.#lit) && !item.open && !items.has(item));
    }
    for (const element of this.view.wires.values()) {
      const { wire } = element;
      element.classList.toggle("selected", [wire, wire.from, wire.to].includes(chosen) || keys.has(wire.key));
      element.classList.toggle("dim", Boolean(this.#lit) && !keys.has(wire.key));
    }
  }
}
