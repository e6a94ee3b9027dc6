// The form for an edge, whether it stands, is in the draft, or has only one end so far.

import { h } from "../dom.js";
import { button } from "../widgets.js";
import { absolute, assign, relative, written } from "./draft.js";
import { celCheck, choice, field, textArea } from "./fields.js";

/**
 * Give `index` for an entry of the draft, `standing` for an edge of the graph, or else `from` and
 * maybe `to`. Gives the fields, and `pick`, which fills an open end with a path and says if it did.
 */
export function edgeForm(draft, board, { index, standing, from, to }, done) {
  const edge = index !== undefined ? draft.entries("add_edges")[index] : standing ? written(standing) : {};
  const items = board.tree.items;
  const save = () => {
    if (!edge.from || !edge.to) return;
    if (standing && index === undefined) draft.removeEdge(standing, board.graph.edges);
    draft.edit((list) => (list("add_edges")[(index ??= list("add_edges").length)] = edge));
  };
  const change = (keys, value) => {
    assign(edge, keys, value || undefined);
    save();
  };
  // What offers tools or a model is there to be called.
  const guessCall = () => {
    const { tools, model, embeddings } = items.get(absolute(edge.to))?.node.offers ?? {};
    const callable = tools?.length || model || embeddings || ["agent", "python", "llm"].includes(items.get(absolute(edge.to))?.type);
    return Boolean(edge.to && callable && ["agent", "chat"].includes(items.get(absolute(edge.from))?.type));
  };
  const fresh = index === undefined && !standing;
  if (fresh) Object.assign(edge, from && { from: relative(from) }, to && { to: relative(to) });
  if (fresh && guessCall()) edge.call = true;
  if (fresh) save();

  const flag = (keys, checked) => [h("input", { type: "checkbox", checked: Boolean(checked) }), (box) => change(keys, box.checked)];
  const [call, takeCall] = flag(["call"], edge.call);
  const ends = {};
  const end = (key, label) => {
    const chosen = edge[key] ? absolute(edge[key]) : "";
    const paths = [...new Set(["/", ...items.keys(), chosen])].filter(Boolean).sort();
    ends[key] = choice([...(chosen ? [] : [["", "Choose, or tap a node"]]), ...paths.map((path) => [path, path])], chosen);
    ends[key].required = true;
    return field(label, ends[key], ({ value }) => {
      if (!value) throw new Error("Choose a node.");
      edge[key] = relative(value);
      if (fresh && index === undefined && guessCall()) edge.call = call.checked = true;
      save();
    });
  };
  const pick = (path) => {
    const open = Object.values(ends).find((select) => !select.value);
    if (open) Object.assign(open, { value: path }).dispatchEvent(new Event("input"));
    return Boolean(open);
  };

  const [syntax, check] = celCheck();
  const doubts = h("div.stack.doubts");
  const condition = ({ value }) => {
    check(value);
    change(["condition"], value.trim());
  };
  const setting = (key, label, placeholder) => {
    const [line, checkAll] = celCheck();
    const text = Object.entries(edge.modifier?.[key] ?? {}).map(([name, cel]) => `${name} = ${String(cel).replaceAll("\n", " ")}`);
    const take = ({ value }) => {
      const pairs = value.split("\n").filter((one) => one.trim()).map((one) => /^\s*([^=\s]+)\s*=\s*(\S.*)$/.exec(one)?.slice(1));
      checkAll(...pairs.map((pair) => pair?.[1]));
      if (!pairs.every(Boolean)) throw new Error("Write one name = expression on each line.");
      change(["modifier", key], pairs.length && Object.fromEntries(pairs));
    };
    return field(label, Object.assign(textArea(text.join("\n"), 2), { placeholder }), take, "", line);
  };
  const deleting = (key, label) => {
    const take = ({ value }) => change(["modifier", key], value.trim() && value.split(/[\s,]+/).filter(Boolean));
    return field(label, h("input", { value: [edge.modifier?.[key] ?? []].flat().join(", ") }), take);
  };
  const delay = ({ value }) => {
    if (!/^\d*$/.test(value)) throw new Error("Write a whole number.");
    change(["delay_ms"], Number(value));
  };
  const remove = () => {
    if (index !== undefined) draft.discard("add_edges", index);
    else if (standing) draft.removeEdge(standing, board.graph.edges);
    done();
  };
  const fields = [
    h("div.pair", end("from", "From"), end("to", "To")),
    field("Condition", h("input.cel", { value: edge.condition, placeholder: "hop.route == 'refund'" }), condition, "CEL over `hop` and `context`. Without one, the edge always fires.", syntax, doubts),
    field("Call", call, takeCall, "The answer returns to the sender."),
    field("Default", ...flag(["default"], edge.default), "It fires only if no other edge of the sender does."),
    h(
      "details",
      { open: Boolean(edge.modifier || edge.delay_ms || edge.lane) },
      h("summary", "Headers, lane and delay"),
      h(
        "div.stack",
        setting("set_hop", "Set in hop", "route = 'in_turn'"),
        setting("set_context", "Set in context", "tier = hop.tier"),
        h("div.pair", deleting("delete_hop", "Delete from hop"), deleting("delete_context", "Delete from context")),
        h(
          "div.pair",
          field("Lane", h("input", { value: edge.lane }), ({ value }) => change(["lane"], value.trim())),
          field("Delay in ms", h("input", { value: edge.delay_ms, inputmode: "numeric" }), delay),
        ),
        field("Restore the ttl", ...flag(["modifier", "restore_ttl"], edge.modifier?.restore_ttl)),
      ),
    ),
    h("div.actions", button("Remove this edge", remove, "danger")),
  ];
  /** Whether a warning of the plan is about this edge. */
  const concerns = ({ message }) => message.includes(`${absolute(edge.from)} -> ${absolute(edge.to)}`);
  return { fields, pick, doubts, concerns };
}
