// One turn of a conversation as a chat shows it, with its tool calls, cost and scores folded in.

import { h } from "./dom.js";
import { clip, cost, duration, plain } from "./format.js";
import { icon } from "./icons.js";
import { badge, json, link, time } from "./widgets.js";

export const scores = (turn) =>
  Object.entries(turn.scores ?? {}).map(([check, score]) => badge(`${check} ${["✗", "✓"][score] ?? score.toFixed(2)}`, score < 0.5 ? "bad" : "good"));

/** `text`, with the `words` in it marked. */
export function marked(text, words = "") {
  const wanted = words.split(/\s+/).filter(Boolean).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  if (!wanted.length) return text;
  return text.split(new RegExp(`(${wanted.join("|")})`, "i")).map((part, n) => (n % 2 ? h("mark", part) : part));
}

function toolCall(call) {
  const given = call.arguments;
  const state = call.error_code ? badge(call.error_code, "bad") : call.pending && badge("pending", "warn");
  const brief = given && typeof given === "object" ? Object.values(given).map(plain).join(", ") : given;
  return h(
    `details.call.${call.running ? "running" : ""}`,
    h("summary", icon("plug"), h("code", call.name), h("span.gist", clip(String(brief ?? ""), 120)), state),
    given != null && [h("h3", "Arguments"), json(given)],
    call.result != null ? [h("h3", "Result"), h("pre", call.result)] : h("small", call.running ? "It is running." : "See the trace."),
  );
}

/**
 * `turn` is as `/colony/conversations/turns` gives it. One that is still `running`, or was never
 * stored, has less. `note` stands below the answer, and `more` among the facts.
 */
export function showTurn(turn, { words, chosen, note, more } = {}) {
  const { text, answer, error_code: code, running } = turn;
  const facts = [
    turn.created_at && time(turn.created_at),
    turn.seconds != null && h("span", duration(turn.seconds * 1000)),
    turn.cost > 0 && h("span", cost(turn.cost)),
    scores(turn),
    more,
    turn.trace_id && link("trace", { trace_id: turn.trace_id }, "Trace"),
  ];
  return h(
    "article.exchange",
    { "data-key": `turn ${turn.key ?? turn.id}`, "aria-current": chosen && "true", "aria-busy": running && "true" },
    turn.late ? h("small.later", "Later") : h("p.said.user", marked(text, words)),
    h("div.calls", turn.calls?.map(toolCall)),
    (answer || code || running) && h(`p.said.answer.${code ? "bad" : ""}`, code && h("b", code), marked(answer ?? "", words)),
    note,
    !running && h("footer", facts),
  );
}
