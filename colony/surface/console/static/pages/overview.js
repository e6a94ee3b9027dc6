import { get } from "../api.js";
import { fill, h, whenChanged } from "../dom.js";
import { cost, count, headersOf, number, plain, stateOf } from "../format.js";
import { badge, card, heading, link, notice, place, route, stat, table, time, traceLink } from "../widgets.js";
import { summarize } from "./mutations.js";

const RECENT = 6;
const HOUR = 3600;

export default function overview(page) {
  const content = h("div.stack");
  const draw = whenChanged((data) => fill(content, alerts(data), stats(data), lists(data)));
  page.show(heading("Overview", "How the colony is now, and what it did in the last hour."), content);
  const load = async () => {
    const since = Math.floor(Date.now() / 1000) - HOUR;
    const [health, ...answers] = await Promise.all([
      get("health"),
      get("colony/graph"),
      get("colony/ledger"),
      get("colony/dead_letters", { limit: RECENT }),
      get("colony/trace", { error: true, since, newest: true, limit: RECENT }),
      get("colony/mutations", { newest: true, limit: RECENT }),
      get("colony/approvals"),
    ]);
    const data = Object.assign({ health: { ...health, io_liveness: null } }, ...answers);
    delete data.ledger.query;
    draw(data);
  };
  page.keep(load, { on: ["mutation", "dead_letter", "gate"], every: 10 });
}

function waiting(approvals) {
  const calls = approvals.filter(({ kind }) => kind === "call").length;
  const changes = approvals.length - calls;
  return [calls && count(calls, "tool call"), changes && count(changes, "change")].filter(Boolean).join(" and ");
}

const alerts = ({ health, approvals, ledger }) => [
  health.journal_fault && notice("bad", `The journal cannot be written: ${health.journal_fault}`),
  health.draining && notice("warn", "The colony is shutting down."),
  health.trouble.map(({ path, failed, cause }) =>
    notice(failed ? "bad" : "warn", place(path), failed ? " has failed" : " is in trouble", cause && `: ${cause}`),
  ),
  approvals.length > 0 && notice("warn", link("gate", {}, waiting(approvals)), " held for approval."),
  ledger.unavailable && notice("warn", `The last hour cannot be counted: ${ledger.unavailable}`),
];

function stats({ graph, ledger }) {
  const { total = 0, errors = 0, by_model: models = {} } = ledger.messages ?? {};
  const sum = (key) => Object.values(models).reduce((all, model) => all + model[key], 0);
  const inState = (state) => graph.nodes.filter((node) => stateOf(node) === state).length;
  const states = ["active", "paused", "failing", "failed", "inactive"].filter(inState).map((s) => `${inState(s)} ${s}`);
  const least = ledger.scan_truncated ? "≥ " : "";
  const dead = ledger.dead_letters?.total ?? 0;
  const queued = graph.nodes.reduce((all, node) => all + node.queued, 0);
  const tokens = sum("tokens_prompt") + sum("tokens_completion");
  return h(
    "div.stats",
    stat("Cells", number(graph.nodes.length), { href: "./graph", note: states.join(" · ") }),
    stat("Messages", least + number(total), { href: "./messages", note: `${count(errors, "error")} · ${number(queued)} queued` }),
    stat("Dead letters", number(dead), { href: "./dead_letters", tone: dead ? "bad" : "", note: "in the last hour" }),
    stat("Model cost", least + cost(sum("cost")), { note: `${count(sum("calls"), "call")} · ${count(tokens, "token")}` }),
  );
}

function lists({ dead_letters: letters, trace: errors, mutations, ledger }) {
  const deadColumns = {
    Time: (letter) => time(letter.created_at),
    Cause: (letter) => link("dead_letters", { id: letter.id }, badge(letter.error_code, "bad")),
    From: (letter) => place(letter.sender_path),
  };
  const errorColumns = {
    Time: (row) => time(row.created_at),
    Error: (row) => badge(plain(headersOf(row).hop.error_code) || "error", "bad"),
    Route: (row) => route(row.from_path, row.to_path),
    Trace: (row) => traceLink(row.trace_id),
  };
  const mutationColumns = {
    Time: (row) => time(row.created_at),
    Outcome: (row) => link("mutations", { id: row.id }, badge(row.status)),
    Change: (row) => h("div.gist", summarize(row)),
    By: (row) => row.author ?? "an operator",
  };
  const modelColumns = {
    Model: ([name]) => h("code", name),
    "#Calls": ([, use]) => number(use.calls),
    "#Tokens": ([, use]) => number(use.tokens_prompt + use.tokens_completion),
    "#Cost": ([, use]) => cost(use.cost),
  };
  return h(
    "div.columns",
    card("Recent dead letters", table(deadColumns, letters, "No message has died.")),
    card("Recent errors", table(errorColumns, errors.toReversed(), "No errors in the last hour.")),
    card("Recent mutations", table(mutationColumns, mutations.toReversed(), "The graph is as it was booted.")),
    card("Models", table(modelColumns, Object.entries(ledger.messages?.by_model ?? {}), "No calls in the last hour.")),
  );
}
