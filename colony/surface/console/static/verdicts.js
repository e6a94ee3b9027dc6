// Plans and verdicts in words.

import { h } from "./dom.js";
import { count, duration, number } from "./format.js";
import { badge, link, notice, section } from "./widgets.js";

const MOST_CHANGES = 300;
const LONGEST_INLINE = 48;
const SIGNS = { new: "+", removed: "−", changed: "~" };
const KINDS = { add: "new", remove: "removed", change: "changed" };

const path = (text) => h("code", text);

export const warnings = ({ warnings = [] }) =>
  warnings.map(({ code, message }) => notice("warn", h("code", code), " ", message));

function edge({ from, to, condition, modifier = {}, lane, call, delay_ms: delay, default: fallback }) {
  const effects = ["hop", "context"].flatMap((part) => [
    ...Object.entries(modifier[`set_${part}`] ?? {}).map(([key, value]) => `set ${part}.${key} = ${value}`),
    ...(modifier[`delete_${part}`] ?? []).map((key) => `delete ${part}.${key}`),
  ]);
  const terms = [condition && `if ${condition}`, ...effects, modifier.restore_ttl && "restore the ttl"].filter(Boolean);
  const marks = [call && "call", fallback && "default", lane && `lane ${lane}`, delay && `after ${duration(delay)}`].filter(Boolean);
  return [path(`${from} → ${to}`), marks.map((text) => [" ", badge(text)]), terms.length > 0 && h("code.condition", terms.join("\n"))];
}

function lineDiff(lines) {
  const line = (text, n) => {
    if (text.startsWith("@@")) return (n > 0 || !/^@@ -[01]\b/.test(text)) && h("span.hunk", `line ${/\+(\d+)/.exec(text)[1]}`);
    return h({ "+": "ins", "-": "del" }[text[0]] ?? "span", h("i", text[0]), text.slice(1));
  };
  return h("div.diff", { tabindex: 0, role: "group", "aria-label": "Changed lines" }, lines.map(line));
}

/** The old and the new value of a param or file. */
function values(edit) {
  if (edit.diff) return edit.diff.length ? lineDiff(edit.diff) : h("span.muted", " differs only in its line endings");
  if ("new_bytes" in edit) return h("span.muted", ` ${number(edit.old_bytes)} → ${count(edit.new_bytes, "byte")}`);
  const sides = [["old", "-", "del"], ["new", "+", "ins"]].filter(([side]) => side in edit);
  const texts = sides.map(([side]) => JSON.stringify(edit[side]));
  if (texts.join("").length <= LONGEST_INLINE) return sides.map(([, , tag], n) => [n ? " → " : " ", h(tag, path(texts[n]))]);
  const linesOf = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2)).split("\n");
  const [was, will] = ["old", "new"].map((side) => (side in edit ? linesOf(edit[side]) : []));
  // The lines that both begin and end with are shown once.
  const shared = (a, b) => [...a, null].findIndex((text, n) => text === null || text !== b[n]);
  const head = was.splice(0, shared(was, will));
  will.splice(0, head.length);
  const tail = was.splice(was.length - shared(was.toReversed(), will.toReversed()));
  will.length -= tail.length;
  const signed = (sign, lines) => lines.map((text) => sign + text);
  return lineDiff([signed(" ", head.slice(-2)), signed("-", was), signed("+", will), signed(" ", tail.slice(0, 2))].flat());
}

export function showPlan(plan, title = `Plan against version ${plan.graph_version}`) {
  const edits = Map.groupBy(plan.deploy?.changes ?? plan.edits ?? [], (edit) => edit.path);
  const edit = (one) => h("div.edit", h("code.muted", one.name.replace(/^params\./, "")), one.action === "remove" && h("small", " is removed, and was"), values(one));
  const take = (at) => {
    const found = (edits.get(at) ?? []).filter(({ kind, name }) => kind !== "node" && name !== "cell.type");
    edits.delete(at);
    return found.map(edit);
  };
  const retuned = (node) => (edits.has(node.path) ? take(node.path) : ` gets new ${node.params.join(", ")}`);
  const changes = [
    ...plan.templates_added.map((name) => ["new", "template ", path(name), take(name)]),
    ...plan.nodes_added.map((at) => ["new", `${plan.types_added[at] ?? "node"} `, path(at), take(at)]),
    ...plan.nodes_moved.map(({ from, to }) => ["changed", path(from), " moves to ", path(to)]),
    ...plan.nodes_retuned.map((node) => ["changed", path(node.path), retuned(node)]),
    ...[...edits].map(([at, [first]]) => [first.kind === "node" ? KINDS[first.action] : "changed", at ? path(at) : "the project", take(at)]),
    ...plan.rows_seeded.map((seed) => ["new", `${count(seed.rows, "row")} in ${seed.table} of `, path(seed.path)]),
    ...plan.activated.map((at) => ["changed", path(at), " becomes active"]),
    ...plan.deactivated.map((at) => ["removed", path(at), " becomes inactive"]),
    ...plan.edges_removed.map((one) => ["removed", edge(one)]),
    ...plan.edges_added.map((one) => ["new", edge(one)]),
  ];
  const line = ([kind, ...text]) => h(`li.change.${kind}`, h("b", SIGNS[kind]), h("div", text));
  const rest = changes.slice(MOST_CHANGES);
  const folded = rest.length > 0 && h("details", h("summary", `and ${rest.length} more`));
  if (folded) folded.addEventListener("toggle", () => folded.append(h("ul", rest.map(line))), { once: true });
  return [
    section(title, changes.length ? [h("ul", changes.slice(0, MOST_CHANGES).map(line)), folded] : h("p.muted", "No change.")),
    warnings(plan),
    [...plan.irreversible, ...(plan.not_undone ?? [])].map((what) => notice("warn", `An undo would leave: ${what}`)),
    plan.replay?.emissions > 0 && replay(plan.replay),
  ];
}

function replay({ emissions, rerouted, newly_dead: dying, examples }) {
  const fate = ({ to, dead }) => [...to, ...dead.map((cause) => `dead (${cause})`)].join(", ") || "nowhere";
  const lines = new Set(examples.map((one) => `From ${one.from}: was ${fate(one.before)}, would be ${fate(one.after)}`));
  return notice(
    dying ? "warn" : "",
    `Of the last ${count(emissions, "emission")}, ${rerouted} would take another path and ${dying} would die.`,
    [...lines].map((text) => h("small", text)),
  );
}

export function showVerdict(outcome) {
  if (outcome.outcome === "committed") {
    const done = outcome.undo_of ? "Undone" : "Committed";
    return [
      notice("good", `${done}. The graph is at version ${outcome.graph_version}.`),
      outcome.not_undone?.map((what) => notice("warn", `Not undone: ${what}`)),
      warnings(outcome),
    ];
  }
  if (outcome.outcome === "held") {
    return notice("warn", "Held for ", link("gate", {}, "approval"), `. ${outcome.gate?.reason ?? ""}`);
  }
  const violation = ({ pointer, message }) => h("p", pointer && [h("code", pointer), " "], message);
  return notice(
    "bad",
    h("b", `Rejected: ${outcome.error_code}`),
    outcome.violations?.length ? outcome.violations.map(violation) : h("p", outcome.details),
    outcome.id && h("small", "Nothing has changed."),
  );
}

export const findings = (gate) =>
  h(
    "ul",
    gate.findings.map(({ severity, code, message }) =>
      h("li.finding", badge(severity, severity === "high" ? "bad" : "warn"), h("div", h("code", code), " ", message)),
    ),
  );
