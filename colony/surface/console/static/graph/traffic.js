// Messages as dots that travel along wires. Under load the dots are a sample, and the glow is not.

import { svg } from "../dom.js";
import { standIn, wireKey } from "./tree.js";
import { calm } from "./view.js";

const TRAVEL_MS = 520;
const GLOW_MS = 1400;
const LONGEST_LAG_MS = 3000;
const SPACING_MS = 110;
const MOST_DOTS = 120;
const LONGEST_FRAME_MS = 50;

export function showTraffic(page, board) {
  const { view } = board;
  const dots = new Map();
  const glowing = new Map();
  let running = false;
  // The animation's own time. Where frames are slow it lags, so that no dot is skipped.
  let now = 0;
  let lastFrame;

  const shown = (path) => board.tree?.items.has(path) && standIn(board.tree.items.get(path));

  function glow(element, name) {
    if (!element) return;
    element.classList.add(name);
    glowing.set(element, now + GLOW_MS);
    wake();
  }

  function wake() {
    if (running) return;
    [running, lastFrame] = [true, performance.now()];
    requestAnimationFrame(step);
  }

  page.on("message", ({ id, parent_message_id: parent, from_path, to_path, hop }) => {
    const [from, to] = [shown(from_path), shown(to_path)];
    const ahead = from && to && view.wires.get(wireKey(from, to));
    // An answer returns along the edge of its call.
    const back = from && to && !ahead && view.wires.get(wireKey(to, from));
    const wire = ahead || (back && back.hasAttribute("data-call") && back);
    if (!wire) return glow(to && view.items.get(to.path), "busy");
    if (calm.matches || dots.size >= MOST_DOTS || now - wire.lastDot < SPACING_MS) {
      return glow(wire, "busy");
    }
    // Hops take microseconds. A dot waits for that of its parent, so that the eye can follow.
    const start = Math.min(Math.max(now, (dots.get(parent)?.start ?? -TRAVEL_MS) + TRAVEL_MS), now + LONGEST_LAG_MS);
    wire.lastDot = now;
    dots.set(id, { wire, back, start, element: svg(hop?.error_code ? "circle.error" : "circle", { r: 4.5 }) });
    wake();
  });

  page.on("dead_letter", ({ from_path, to_path, error_code }) => {
    const item = (error_code !== "no_route" && shown(to_path)) || shown(from_path);
    glow(item && view.items.get(item.path), "dying");
  });

  function step() {
    now += Math.min(performance.now() - lastFrame, LONGEST_FRAME_MS);
    lastFrame = performance.now();
    const points = [];
    for (const [id, { wire, back, start, element }] of dots) {
      const t = (now - start) / TRAVEL_MS;
      if (t >= 1 || !wire.isConnected) {
        dots.delete(id);
        element.remove();
        glow(view.items.get(wire.wire[back ? "from" : "to"].path), "busy");
      } else if (t >= 0) {
        const line = wire.children[1];
        points.push([wire, element, line.getPointAtLength((back ? 1 - t : t) * line.getTotalLength())]);
      }
    }
    for (const [wire, element, { x, y }] of points) {
      element.setAttribute("transform", `translate(${x} ${y})`);
      if (element.isConnected) continue;
      view.layers.dots.append(element);
      glow(wire, "busy");
    }
    for (const [element, until] of glowing) {
      if (until < now && glowing.delete(element)) element.classList.remove("busy", "dying");
    }
    running = dots.size + glowing.size > 0 && !page.signal.aborted;
    if (running) requestAnimationFrame(step);
  }
}
