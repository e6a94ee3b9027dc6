// How one cell, hive or wire is drawn.

import { fill, set, svg } from "../dom.js";
import { clip, count, number, stateOf } from "../format.js";
import { look } from "../icons.js";
import { doorRadius, HEADER } from "./layout.js";
import { IN } from "./tree.js";

const HEIGHT = 46;
const TEXT_LEFT = 46;
const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, font) {
  ruler.font = `${font} ${(ruler.family ??= getComputedStyle(document.body).fontFamily)}`;
  return ruler.measureText(text).width;
}

const title = (item) => clip(item.name, 28);
const subtitle = (item) => (item.hive ? count(item.tally.cells, "cell") : item.type);

/** With room for the larger type of a graph that is zoomed out. */
export function measure(item) {
  const text = Math.max(textWidth(title(item), "600 16px"), textWidth(subtitle(item), "13px"));
  return { w: Math.ceil(Math.max(text + TEXT_LEFT + (item.hive ? 30 : 8), 120) / 8) * 8, h: HEIGHT };
}

/** What needs attention, as [tone, text]. A folded hive answers for all within it. */
function flags({ node, hive, open, tally }) {
  const state = stateOf(node);
  const within = hive && !open ? tally : {};
  const queued = hive ? within.queued : node.queued;
  return [
    node.mark && [node.mark, node.mark],
    state !== "active" && [state, state],
    within.failed && ["failed", `${within.failed} failed`],
    within.failing && ["failing", `${within.failing} failing`],
    within.paused && state === "active" && ["paused", `${within.paused} paused`],
    within.inactive && state === "active" && ["inactive", `${within.inactive} inactive`],
    (queued > 1 || (queued && (node.paused || within.paused))) && ["queued", `${number(queued)} queued`],
  ].filter(Boolean);
}

/** Redraws `element` if anything that shows has changed. */
export function drawItem(element, item, { w, h }) {
  const raised = flags(item);
  const face = JSON.stringify([w, h, item.open, item.down, item.doors, item.type, title(item), subtitle(item), raised]);
  if (element.face === face) return;
  element.face = face;
  const worst = item.hive && !item.open && ["failed", "failing"].find((state) => item.tally[state]);
  set(element, {
    "data-kind": item.open ? "frame" : item.hive ? "folded" : item.node.vacant ? "vacant" : "cell",
    "data-state": worst || stateOf(item.node),
    "data-mark": item.node.mark,
    "aria-label": [item.path, item.type, ...raised.map(([, text]) => text)].join(", "),
    "aria-expanded": item.children.length > 0 && String(Boolean(item.open)),
  });
  if (!item.parent) return fill(element, doors(item, w, h));
  fill(element, svg("title", item.path), item.open ? frame(item, w, h) : box(item, w, h), pills(raised, w));
}

function box(item, width, height) {
  const { path, colour } = look(item.type);
  return [
    item.hive && svg("rect.body.stack", { x: 4, y: 4, width, height, rx: 9 }),
    svg("rect.body.grip", { width, height, rx: 9 }),
    svg(`rect.chip.${colour}`, { x: 8, y: 8, width: 30, height: 30, rx: 7 }),
    svg(`path.glyph.${colour}`, { d: path, transform: "translate(15 15)" }),
    svg("text.name", { x: TEXT_LEFT, y: 21 }, title(item)),
    svg("text.note", { x: TEXT_LEFT, y: 35 }, subtitle(item)),
    item.children.length > 0 && toggle(width - 28, 12, "M11 7v8M7 11h8", "Unfold"),
  ];
}

function frame(item, width, height) {
  const note = subtitle(item) + (item.node.sealed ? " · sealed" : "");
  return [
    svg("rect.body", { width, height, rx: 14 }),
    svg("rect.grip", { width, height: HEADER, rx: 14 }),
    svg("path.glyph.slate", { d: look("hive").path, transform: "translate(12 11)" }),
    svg("text.name", { x: 34, y: 23.5 }, title(item), svg("tspan.note", { dx: 8 }, note)),
    toggle(width - 30, 8, "M7 11h8", "Fold"),
    doors(item, width, height),
  ];
}

const toggle = (x, y, d, label) =>
  svg(
    "g.toggle",
    { transform: `translate(${x} ${y})` },
    svg("title", label),
    svg("rect", { width: 22, height: 22, rx: 6 }),
    svg("path", { d }),
  );

const doors = (hive, width, height) =>
  Object.entries(hive.doors).map(([name, along]) => {
    const far = name === IN ? 0 : 1;
    const [x, y] = hive.down ? [along, far * height] : [far * width, along];
    const circle = svg(hive.parent ? "circle.door" : "circle.door.grip", { cx: x, cy: y, r: doorRadius(hive) });
    return [circle, svg("text.door-name", { x, y: y + 3.5 }, name)];
  });

function pills(raised, right) {
  right -= 2;
  return raised.map(([tone, text]) => {
    const width = textWidth(text, "600 10px") + 12;
    right -= width + 4;
    return svg(
      `g.pill.${tone}`,
      { transform: `translate(${right} -9)` },
      svg("rect", { width, height: 16, rx: 8 }),
      svg("text", { x: width / 2, y: 11.5 }, text),
    );
  });
}

export function drawWire(element, { edges }) {
  const marks = new Set(edges.map((edge) => edge.mark));
  const mark = marks.size > 1 ? "changed" : edges[0].mark;
  const said = edges.map((edge) => `${edge.from} → ${edge.to}${edge.call ? " (call)" : ""}\n${edge.condition ?? "always"}`).join("\n\n");
  set(element, {
    "data-mark": mark,
    "data-default": edges.every((edge) => edge.default),
    "data-call": edges.some((edge) => edge.call),
  });
  if (!element.firstChild) {
    fill(element, svg("path.reach"), svg("path.line"), svg("path.core"), svg("path.arrow"), svg("title"));
  }
  element.lastChild.textContent = said;
}
