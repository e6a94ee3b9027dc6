// Sending a user's turn, and saying what came of it.

import { get, parse, request, search, session } from "./api.js";
import { h } from "./dom.js";
import { headersOf, lastWords } from "./format.js";
import { CAUSES } from "./letters.js";
import { link, notice, place } from "./widgets.js";

const WAIT_SECONDS = 2;
const MOST_ENTRANCES = 4;
const MOST_ROWS = 1000;

export const randomId = () => crypto.getRandomValues(new Uint32Array(2)).reduce((id, part) => id + part.toString(36), "");

/** An agent's token may speak only as itself. */
export function speaker() {
  const { role, name } = session.caller;
  return role === "agent" ? `agent:${name}` : `console:${name ?? role}`;
}

/**
 * Yields `{message_id}` once the turn is committed, and then all that has come of it, again and
 * again until its trace has settled. Each post has the same key, so the turn is sent once.
 */
export async function* deliver(text, { signal, ...message }) {
  const body = JSON.stringify({ ...message, body: { messages: [{ origin: "user", type: "text", text }] } });
  const headers = { "content-type": "application/json", "idempotency-key": randomId() };
  for (let wait = null, outcome; outcome?.status !== "settled"; wait = WAIT_SECONDS) {
    try {
      const response = await request(`messages${search({ wait, stream: message.call })}`, { method: "POST", headers, body, signal });
      yield (outcome = parse(await response.text()));
    } catch (error) {
      // A turn that is committed goes on after a restart.
      if (!outcome || signal.aborted || error.status < 500) throw error;
      await new Promise((resolve) => setTimeout(resolve, WAIT_SECONDS * 1000));
    }
  }
}

/** The last answer or error among these rows. */
export const lastReply = (rows) =>
  rows.findLast((row) => {
    const { hop } = headersOf(row);
    return row.parent_message_id && !hop.interim && (hop.route === "answer" || hop.error_code != null || hop.route === "error");
  });

/** The row that ends a call from outside, if it has come. */
export async function returned({ message_id: id, trace }) {
  if (trace.length === MOST_ROWS) ({ trace } = await get("colony/trace", { trace_id: id, newest: true }));
  return trace.find((row) => row.to_path === "/" && row.id !== id && headersOf(row).hop.route !== "pending");
}

export async function wordsOf(row) {
  if (row.body_kind !== "blob") return lastWords(parse(row.body_payload));
  return lastWords((await get("colony/messages", { id: row.id, resolve_blob: true })).messages[0]?.blob_body);
}

/** The agents, with those first that no other agent calls. */
export function agentsOf({ nodes, edges }) {
  const agents = nodes.filter((node) => node.cell_type === "agent" && node.active).map((node) => node.path);
  const behind = (path) => edges.some((edge) => edge.call && edge.to === path && agents.includes(edge.from));
  return agents.toSorted((a, b) => behind(a) - behind(b));
}

/** Where a turn can go: the agents, then the hives that lead inwards, then the cells that begin a chain. */
function entrances(graph) {
  const { nodes, hives, edges } = graph;
  const within = (path, hive) => path !== hive && path.startsWith(hive === "/" ? hive : `${hive}/`);
  const open = ({ path, active }) => active && !hives.some((hive) => hive.sealed && within(path, hive.path));
  const [sources, targets] = ["from", "to"].map((end) => new Set(edges.map((edge) => edge[end])));
  const doors = hives.filter(open).filter(({ path }) => edges.some((edge) => edge.from === path && within(edge.to, path)));
  const heads = nodes.filter(open).filter(({ path }) => sources.has(path) && !targets.has(path));
  const agents = agentsOf(graph);
  return agents.length ? agents : [...doors, ...heads].map(({ path }) => path);
}

/** Names the places other than `target` that take a turn. */
export function elsewhere(target, graph) {
  const others = entrances(graph).filter((path) => path !== target).slice(0, MOST_ENTRANCES);
  return others.length > 0 && h("p", "Try ", others.map((path, n) => [n > 0 && ", ", place(path)]), ".");
}

/** Why a turn for `target` became this dead letter, and where else to send it. */
export function undelivered(letter, target, graph) {
  return notice(
    "bad",
    h("b", "Not delivered. "),
    CAUSES[letter.error_code],
    " See the dead letter ",
    link("dead_letters", { id: letter.id }, h("code", letter.error_code)),
    ".",
    elsewhere(target, graph),
  );
}
