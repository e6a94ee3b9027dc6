// The history: what each mutation changed, and its undo.

import { get, parse } from "../api.js";
import { undoing } from "../change/committing.js";
import { absolute, isObject } from "../change/draft.js";
import { withoutSecrets } from "../change/secrets.js";
import { fill, h } from "../dom.js";
import { clip, count, plain } from "../format.js";
import { showPlan } from "../verdicts.js";
import { badge, disclosure, empty, heading, json, link, more, notice, time, traceLink } from "../widgets.js";

const MOST_NAMED = 3;
// For a row with no summary of its own: one that is held, was rejected, or is from an older release.
const DEEDS = {
  add_nodes: ["add", "node"],
  replace_nodes: ["change", "node"],
  move_nodes: ["move", "node"],
  remove_nodes: ["disconnect", "node"],
  add_edges: ["connect", "edge"],
  remove_edges: ["disconnect", "edge"],
};

export default function mutations(page) {
  const { limit = 100, id: wanted } = page.query;
  const [list, rest] = [h("section.card"), h("div")];
  // An entry lasts, so that an open plan or a half-made undo outlives each refresh.
  const entries = new Map();
  page.show(heading("History", "Every mutation, newest first. An undo deletes no data."), list, rest);
  const load = async () => {
    const { mutations: rows } = await get("colony/mutations", { newest: true, limit });
    fill(rest, rows.length ? more(page, rows.length, limit) : empty("No mutation has been made yet."));
    const older = wanted && !rows.some(({ id }) => id === wanted) && (await get(`colony/mutations/${encodeURIComponent(wanted)}`)).mutation;
    const versions = new Map(rows.map((row) => [row.id, row.graph_version]));
    for (const row of older ? [older, ...rows] : rows) {
      if (!entries.has(row.id)) {
        entries.set(row.id, entry(row.id, () => refresh()));
        list.prepend(entries.get(row.id).element);
      }
      entries.get(row.id).update(row, versions.get(row.undo_of));
    }
    const named = entries.get(wanted)?.element;
    if (named && !named.shown) Object.assign(named, { shown: true, open: true }).scrollIntoView({ block: "nearest" });
  };
  const refresh = page.keep(load, { on: ["mutation", "gate"] });
}

function entry(id, refresh) {
  const [summary, body] = [h("summary"), h("div.stack")];
  const load = async () => {
    const { mutation: row } = await get(`colony/mutations/${encodeURIComponent(id)}`);
    const reversible = row.status === "committed" && !row.undone_by && row.kind !== "prune";
    return [
      row.failure_reason && notice("bad", row.failure_reason),
      row.status === "held" && h("p", "It waits in the ", link("gate", {}, "inbox"), "."),
      row.plan && showPlan({ ...row.plan, warnings: [] }, "What changed"),
      disclosure("As submitted", json(withoutSecrets(parse(row.payload_json)))),
      h("small", h("code", id), row.trace_id && [" in the trace ", traceLink(row.trace_id)]),
      reversible && undoing(id, refresh),
    ];
  };
  const ontoggle = async () => element.open && fill(body, await load().catch((error) => notice("bad", error.message)));
  const element = h("details.past", { ontoggle }, summary, body);
  const update = (row, undoneVersion) =>
    fill(
      summary,
      time(row.created_at),
      h("span", row.undone_by ? badge("undone") : badge(row.status)),
      h("span.muted", row.graph_version != null && `v${row.graph_version}`),
      h("span.what", summarize(row, undoneVersion)),
      h("span.muted", row.author ?? "an operator"),
    );
  return { element, update };
}

/** One line that says what a row of the history does. A rejected mutation may be any JSON at all. */
export function summarize({ kind, summary, scope, payload_json: text }, undoneVersion) {
  const payload = parse(text);
  const commit = typeof payload?.deploy?.commit === "string" ? ` ${payload.deploy.commit.replace(/^(\w{8})\w+/, "$1")}` : "";
  const occasion = kind === "undo" ? `Undo${undoneVersion ? ` of v${undoneVersion}` : ""}` : payload?.deploy && `Deploy${commit}`;
  if (summary || occasion) return occasion && summary ? `${occasion}: ${summary[0].toLowerCase()}${summary.slice(1)}` : occasion || summary;
  if (kind === "prune") return `Prune ${plain(payload.prune)}`;
  const subject = (entry) => {
    const { name, from, to } = entry?.match ?? entry ?? {};
    const params = isObject(entry?.with?.params) && Object.keys(entry.with.params).join(", ");
    const at = (path) => (scope === "/" ? absolute(plain(path)) : plain(path));
    return name ? `${params ? `${params} of ` : ""}${at(name)}` : from && to && `${at(from)} → ${at(to)}`;
  };
  const operation = ([name, entries]) => {
    const subjects = entries.map(subject);
    const [verb, noun] = Object.hasOwn(DEEDS, name) ? DEEDS[name] : [`${name.replaceAll("_", " ")}:`, "item"];
    return `${verb} ${entries.length <= MOST_NAMED && subjects.every(Boolean) ? subjects.join(", ") : count(entries.length, noun)}`;
  };
  const bodies = Array.isArray(payload?.manifest) ? payload.manifest : [payload];
  const lists = bodies.flatMap((body) => Object.entries(body?.diff ?? {})).filter(([, entries]) => Array.isArray(entries) && entries.length);
  const said = clip(lists.map(operation).join("; "), 200) || "no operation";
  return `${said[0].toUpperCase()}${said.slice(1)}${scope === "/" ? "" : ` in ${scope}`}`;
}
