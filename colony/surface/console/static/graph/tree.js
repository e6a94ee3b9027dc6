// The graph as a tree of items, and the wires that are left of its edges when hives are folded.

import { stateOf } from "../format.js";

export const IN = "in";
export const OUT = "out";

/**
 * `graph` is as `/colony/graph` gives it; a plan may have added a `mark` to nodes and edges.
 * An edge may lead to a slot or to `/colony/*`, where no node is. Such an end is an item too.
 */
export function grow(graph) {
  const items = new Map();
  const add = (node, type) => {
    if (items.has(node.path)) return;
    const tally = { cells: 0, failed: 0, failing: 0, paused: 0, inactive: 0, active: 0, queued: 0 };
    items.set(node.path, { path: node.path, node, type, hive: type === "hive", children: [], tally });
  };
  for (const hive of graph.hives) add(hive, "hive");
  for (const cell of graph.nodes) add(cell, cell.cell_type);
  for (const path of graph.edges.flatMap((edge) => [edge.from, edge.to])) {
    add({ path, vacant: true }, path.startsWith("/colony/") ? "endpoint" : "slot");
  }
  // A scope that is no hive gets a frame that no path can name.
  const top = items.get(graph.scope);
  const root = top?.hive ? top : { path: "", node: {}, hive: true, children: [], tally: {} };
  for (const item of [...items.values()].sort((a, b) => (a.path < b.path ? -1 : 1))) {
    if (item === root) continue;
    let above = item.path;
    do above = above.slice(0, above.lastIndexOf("/"));
    while (above && !items.get(above)?.hive);
    item.parent = items.get(above) ?? root;
    item.name = item.path.slice(above.length + 1);
    item.parent.children.push(item);
    if (item.hive || item.node.vacant) continue;
    for (const { tally } of ancestors(item)) {
      tally.cells += 1;
      tally[stateOf(item.node)] += 1;
      tally.queued += item.node.queued ?? 0;
    }
  }
  root.name = root.path;
  return { root, items, edges: graph.edges };
}

/** From the parent up to the root. */
export function ancestors(item) {
  const found = [];
  while ((item = item.parent)) found.push(item);
  return found;
}

/** The item itself, or the folded hive that hides it. */
export const standIn = (item) => ancestors(item).findLast((hive) => !hive.open) ?? item;

/** `item` and all that shows within it, each hive before its children. */
export const showing = (item) => [item, ...(item.open ? item.children.flatMap(showing) : [])];

export const pairKey = (from, to) => `${from}\n${to}`;
export const wireKey = (from, to) => pairKey(from.path, to.path);

/**
 * Edges with the same visible ends are one wire. For the layout, a wire counts in the nearest
 * `hive` that holds both ends, as the `pair` of its children or doors that it joins.
 */
export function wires({ items, edges }) {
  const found = new Map();
  for (const edge of edges) {
    const [from, to] = [edge.from, edge.to].map((path) => standIn(items.get(path)));
    if (from === to && !(edge.from === edge.to && edge.from === from.path)) continue;
    const key = wireKey(from, to);
    if (!found.has(key)) found.set(key, { key, from, to, edges: [], ...lifted(from, to) });
    found.get(key).edges.push(edge);
  }
  return found;
}

function lifted(from, to) {
  if (from === to) return {};
  const [up, down] = [from, to].map((item) => [item, ...ancestors(item)]);
  const hive = up.find((item) => down.includes(item));
  const below = (chain, door) => chain[chain.indexOf(hive) - 1]?.path ?? door;
  return { hive, pair: [below(up, IN), below(down, OUT)] };
}

/** Open the hives down to `depth`. The user's `choices`, by id, come first. */
export function unfold(item, depth, choices = {}) {
  const byDepth = depth >= 0 && !item.node.parked;
  item.open = !item.parent || (item.children.length > 0 && (choices[item.node.id] ?? byDepth));
  for (const child of item.children) unfold(child, depth - 1, choices);
}
