// One dead letter: why it died, and sending it on.

import { get, may, parse, post } from "./api.js";
import { fill, h } from "./dom.js";
import { count, number } from "./format.js";
import { badge, button, contents, edgeItem, facts, link, messageLink, needs, notice, place, section, time, traceLink } from "./widgets.js";

export const REDRIVE = "POST /colony/dead_letters/redrive";
export const MOST_AT_ONCE = 1000;
const WAIT_SECONDS = 10;
const UNROUTED = ["no_route", "hive_no_route"];
const SKIPPED = {
  not_found: "already gone",
  redacted: "stored without a secret",
  body_not_kept: "its body was not kept",
  no_failure: "it holds no cell's error",
  input_not_kept: "its input has left the log",
  already_run: "its input has already run again",
  cell_gone: "its cell is gone",
};
export const CAUSES = {
  no_route: "The cell emitted it, and none of its edges fired.",
  hive_no_route: "It reached a hive, and none of the hive's edges fired.",
  unresolved_path: "There was no cell or hive at its target.",
  ttl_expired: "It ran out of hops, as a message in an endless cycle does.",
  cell_inactive: "Its target was inactive or had failed.",
  cell_crashed: "The cell crashed while handling it.",
  hive_boundary: "It came from outside, and a sealed hive does not admit it.",
  consumes_violation: "It lacks what the contract of its target requires.",
  contract_violation: "The cell emitted what its contract does not allow.",
  message_timeout: "The cell took longer than its limit.",
  mailbox_full: "Too much mail was waiting for its target.",
  interrupted: "The daemon stopped while the cell was acting on it. The action may have happened.",
};

/** Gives a notice of what came of it once that is known, and the letters that `died` anew. */
export async function redrive(letters, { input = false } = {}) {
  const answers = [];
  let fault;
  for (let start = 0; start < letters.length && !fault; start += MOST_AT_ONCE) {
    const ids = letters.slice(start, start + MOST_AT_ONCE).map((letter) => letter.id);
    await post("colony/dead_letters/redrive", { ids, input, wait: WAIT_SECONDS }).then(
      (answer) => answers.push(answer),
      (error) => (fault = error),
    );
  }
  const [died, skipped, traces] = ["dead_letters", "skipped", "trace_ids"].map((key) => answers.flatMap((answer) => answer[key]));
  const sent = answers.reduce((sum, answer) => sum + answer.redriven, 0);
  const open = answers.some((answer) => answer.status !== "settled");
  const distinct = (texts) => [...new Set(texts)].join(", ");
  const report = notice(
    died.length || fault ? "bad" : open || skipped.length || !sent ? "warn" : "good",
    input ? `Ran the input of ${count(sent, "letter")} again` : `Redrove ${count(sent, "letter")}`,
    died.length > 0 && [", and ", link("dead_letters", { id: died[0].id }, `${number(died.length)} died again`)],
    died.length > 0 ? ` (${distinct(died.map((letter) => letter.error_code))}).` : sent && !open ? ", and none died." : ".",
    open && " Not all have arrived yet, so the outcome is still open.",
    skipped.length > 0 && ` Skipped ${number(skipped.length)}: ${distinct(skipped.map(({ reason }) => SKIPPED[reason] ?? reason))}.`,
    fault && ` It broke off: ${fault.message}`,
    traces.length === 1 && [" See the trace ", traceLink(traces[0]), "."],
  );
  return { report, died };
}

/** One dead letter in full. `then` is given what `redrive` gave. */
export function showLetter(letter, then) {
  const { failure } = letter;
  const rest = h("div.stack");
  const load = async () => {
    const { stuck_at: at, message } = (await get(`colony/dead_letters/${letter.id}`)).dead_letter;
    const readable = message.body_kind === "inline" && letter.error_code !== "invalid_ubf_body";
    const body = message.body_kind === "blob" ? message.blob_body : readable ? parse(message.body_payload) : message.body_payload;
    const [hop, ...others] = contents(message.headers, body);
    const unreadable = message.blob_error && notice("bad", `The body cannot be read: ${message.blob_error}`);
    fill(rest, hop, UNROUTED.includes(letter.error_code) && (await explain(letter, at)), unreadable, others);
  };
  load().catch((error) => fill(rest, notice("warn", error.message)));
  const possible = may(REDRIVE) && !letter.redacted && letter.error_code !== "invalid_ubf_body";
  const act = (input) => async () => then(await redrive([letter], { input }));
  const choices = [button("Run the input again", act(true), "primary"), button("Send the error on", act(false))];
  return [
    h("header", h("h2", letter.error_code), possible && !failure && button("Redrive", act(false), "primary")),
    h("p", CAUSES[letter.error_code], letter.detail && h("code.condition", letter.detail)),
    failure && notice("warn", "It holds the error ", h("code", failure.error_code), " of ", place(failure.path), ". Mend the cause, and run the input again. What the cell did before it failed may happen twice."),
    possible && failure && h("div.actions", choices),
    needs(REDRIVE, "A redrive"),
    letter.redacted && notice("warn", "It was stored without its secret, so it cannot be redriven."),
    facts({
      From: place(letter.sender_path),
      To: letter.error_code !== "no_route" && place(letter.resolved_target),
      Time: time(letter.created_at),
      Trace: traceLink(letter.trace_id),
      Message: letter.message_id && messageLink(letter.message_id),
    }),
    rest,
  ];
}

async function explain(letter, at) {
  const { edges } = await post("colony/explain", { dead_letter: letter.id }).catch((error) => {
    if (error.status === 404) return { edges: [] };
    throw error;
  });
  const item = (edge) => {
    const element = edgeItem(edge, badge(edge.fired ? "fires" : "does not fire", edge.fired ? "good" : ""));
    element.append(h("small", edge.reason));
    return element;
  };
  return section(
    "Its edges today",
    edges.some((edge) => edge.fired) && notice("good", "An edge fires now, so a redrive would go on."),
    edges.length ? h("ul", edges.map(item)) : h("p", "No edge leaves ", place(at), "."),
  );
}
