// What floats over the graph: search, the buttons, and the line that sums it up.

import { fill, h, whenChanged } from "../dom.js";
import { count, stateOf } from "../format.js";
import { icon } from "../icons.js";
import { badge, button, iconButton, typeMark } from "../widgets.js";

const MOST_FOUND = 8;

/** Gives the elements, and the function that brings them up to date. */
export function controls(page, board) {
  const { camera } = board.view;
  const folding = [button("Fold all", () => board.foldAll(false)), button("Unfold all", () => board.foldAll(true))];
  const [box, searchFor, searchAgain] = finder(page, board);
  const line = h("div.summary");
  const blank = h("p.empty.blank", { hidden: true }, "No cell is here yet. A mutation adds the first.");
  const elements = [
    blank,
    line,
    h("div.toolbar", box, h("div.group", folding)),
    h(
      "div.group.zoom",
      iconButton("minus", "Zoom out", () => camera.zoom(1 / 1.4)),
      iconButton("plus", "Zoom in", () => camera.zoom(1.4)),
      iconButton("fit", "Fit to window", () => board.fit()),
    ),
  ];
  const sumUp = () => {
    searchAgain();
    blank.hidden = board.tree.root.children.length > 0;
    const parts = h("div", summary(board, searchFor));
    if (parts.textContent !== line.textContent) fill(line, [...parts.children]);
  };
  return [elements, sumUp];
}

/** Each word must be in the path, the type, the template or the state. */
function matching(board, text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const fits = ({ path, type, node }) => {
    const about = `${path} ${type} ${node.template ?? ""} ${stateOf(node)}`.toLowerCase();
    return words.every((word) => about.includes(word));
  };
  const found = words.length && board.tree ? [...board.tree.items.values()].filter(fits) : null;
  return found?.sort((a, b) => a.path.length - b.path.length);
}

function finder(page, board) {
  const input = h("input", { type: "search", placeholder: "Find", "aria-label": "Find a cell" });
  const results = h("div.results");
  const choose = (path) => {
    input.value = "";
    search();
    board.find(path);
  };
  const result = ({ path, type }) => button([typeMark(type), h("code", path)], () => choose(path));
  const show = whenChanged((found) => {
    board.light(found?.map(({ path }) => path));
    const rest = found && (found.length ? found.length > MOST_FOUND && `${found.length} in all` : "Nothing matches.");
    fill(results, found?.slice(0, MOST_FOUND).map(result), rest && h("small", rest));
  });
  const search = () => show(matching(board, input.value)?.map(({ path, type }) => ({ path, type })));
  const onkeydown = (event) => {
    const here = event.target === input ? null : event.target;
    if (event.key === "Enter" && !here) results.querySelector("button")?.click();
    else if (event.key === "ArrowDown") (here ? here.nextSibling : results.firstChild)?.focus();
    else if (event.key === "ArrowUp") (here?.previousSibling ?? input).focus();
    else return;
    event.preventDefault();
  };
  const slash = (event) => {
    if (event.key !== "/" || event.target.matches("input, textarea")) return;
    event.preventDefault();
    input.focus();
  };
  input.addEventListener("input", search);
  addEventListener("keydown", slash, { signal: page.signal });
  const searchFor = (text) => {
    input.value = text;
    input.focus();
    search();
  };
  return [h("div.finder", { onkeydown }, icon("search"), input, h("kbd", "/"), results), searchFor, () => input.value && search()];
}

function summary(board, searchFor) {
  const { nodes, edges, graph_version: version } = board.graph;
  const inState = (state) => {
    const found = nodes.filter((node) => stateOf(node) === state);
    return found.length > 0 && button(badge(`${found.length} ${state}`, state), () => searchFor(state), "quiet");
  };
  const pinned = () => [...board.tree.items.values()].filter((item) => board.movable(item) && board.positions[item.node.id]);
  const reset = () => confirm(`Forget ${count(pinned().length, "dragged position")}?`) && board.release(pinned());
  return [
    h("span", `${count(nodes.length, "cell")} · ${count(edges.length, "edge")} · version ${version}`),
    edges.some((edge) => edge.call) && h("span.legend", { title: "The answer returns the same way" }, "call"),
    ["failed", "failing", "paused", "inactive"].map(inState),
    pinned().length > 0 && button("Reset layout", reset, "quiet"),
  ];
}
