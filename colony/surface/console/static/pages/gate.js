// The inbox of all that waits for a person, and below it the gate's trust, budget and watches.

import { get } from "../api.js";
import { heldCard } from "../change/held.js";
import { fill, h, whenChanged } from "../dom.js";
import { cost, number } from "../format.js";
import { badge, card, empty, heading, link, notice, table, time } from "../widgets.js";

const MODES = {
  off: "The gate is off: the mutations of agents are not judged.",
  observe: "The gate observes: it scores the mutations of agents, and blocks none.",
  enforce: "The gate enforces: a doubtful mutation of an agent waits here for a person.",
};

const meter = (label, value, max, tone = "") => h(`progress.${tone}`, { value, max: max || 1, "aria-label": label });

export default function gate(page) {
  const [held, state] = [h("div.stack"), h("div.stack")];
  const nothing = h("section.card", { hidden: true }, empty("Nothing is waiting."));
  // A card lasts while its entry is held, so that a reason being typed is not lost.
  const cards = new Map();
  const drawHeld = (approvals) => {
    const waiting = new Set(approvals.map(({ id }) => id));
    for (const [id, { element, kept }] of cards) if (!waiting.has(id) && !kept) cards.delete(id) && element.remove();
    for (const one of approvals) {
      if (!cards.has(one.id)) held.append(cards.set(one.id, heldCard(one, page.signal, () => refresh())).get(one.id).element);
      cards.get(one.id).update(one);
    }
    nothing.hidden = approvals.length > 0;
  };
  const drawState = whenChanged(({ mode, agents, budget, watches }) => {
    const columns = h("div.columns", card("Trust", trust(agents)), card("Budget", spending(budget)));
    fill(state, h("div", h("h2", "The gate"), h("p.muted", MODES[mode])), columns, card("Watches", watched(watches)));
  });
  page.show(heading("Inbox", "Tool calls and changes that wait for a person, oldest first."), held, nothing, state);
  const load = async () => {
    const [{ approvals }, { gate }] = await Promise.all([get("colony/approvals"), get("colony/gate")]);
    drawHeld(approvals);
    drawState(gate);
  };
  const refresh = page.keep(load, { on: ["gate", "mutation", "approval"], every: 5 });
}

function trust(agents) {
  const columns = {
    Agent: (agent) => h("code", agent.id),
    Role: (agent) => agent.role,
    Trust: (agent) => h("span.line", meter(`Trust in ${agent.id}`, agent.trust, 1), agent.trust.toFixed(2)),
    "#Good": (agent) => agent.successes,
    "#Bad": (agent) => agent.failures,
  };
  return table(columns, agents, "No agent has proposed a mutation yet.");
}

function spending(budget) {
  if (!budget) return empty("No budget is set, so model calls have no cap.");
  const use = (label, spent, most, show) =>
    h(
      "div.use",
      h("span", label),
      h("span.number", show(spent), h("span.muted", most == null ? ", no cap" : ` of ${show(most)}`)),
      most != null && meter(label, spent, most, spent >= most ? "bad" : ""),
    );
  return h(
    "div.padded.stack",
    budget.exceeded && notice("bad", budget.exceeded),
    use("Model calls", budget.llm_calls, budget.max_llm_calls, number),
    use("Cost", budget.cost, budget.max_cost, cost),
    budget.period_seconds > 0 && h("small", "Starts anew at ", time(budget.period_start + budget.period_seconds)),
  );
}

function watched(watches) {
  const traffic = (seen) => seen && `${number(seen.failed)} of ${number(seen.messages)} failed`;
  const columns = {
    Started: (watch) => link("mutations", { id: watch.id }, time(watch.started_at)),
    Agent: (watch) => h("code", watch.agent),
    Outcome: (watch) => h("span.line", badge(watch.status), watch.undone_by && badge("undone")),
    Before: (watch) => traffic(watch.before),
    During: (watch) => traffic(watch.during),
    Why: (watch) => h("span.prose", watch.reason),
  };
  return table(columns, watches, "The gate has not watched a mutation yet.");
}
