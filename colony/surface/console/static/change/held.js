// The card of a tool call or a mutation that waits for a person.

import { may, post } from "../api.js";
import { fill, h } from "../dom.js";
import { plain } from "../format.js";
import { findings, showPlan, showVerdict } from "../verdicts.js";
import { badge, button, disclosure, facts, json, linkButton, needs, notice, place, section, time, traceLink } from "../widgets.js";
import { isUnknown, showFailure } from "./committing.js";
import { isObject } from "./draft.js";
import { offerRehearsal, showReport } from "./rehearsal.js";
import { withoutSecrets } from "./secrets.js";

const DECIDE = "POST /colony/approvals/<id>";

/** Once a button is pressed the card is `kept`, so that what came of it is read where it was clicked. */
export function heldCard(held, signal, decided) {
  const [state, result, rehearsal] = [h("span", badge(held.kind === "call" ? "tool call" : "change", "warn")), h("div.stack"), h("div.stack")];
  const reason = h("input", { placeholder: "Reason (optional)", "aria-label": "Reason", maxlength: 2000 });
  const end = (word, tone, told) => {
    fill(state, badge(word, tone));
    fill(result, told);
    element.classList.add("decided");
    const dismiss = button("Dismiss", () => element.remove());
    fill(choices, dismiss);
    dismiss.focus({ preventScroll: true });
  };
  const decide = (decision, label) => async () => {
    card.kept = true;
    try {
      const { call, mutation } = await post(`colony/approvals/${held.id}`, { decision, reason: reason.value || undefined });
      if (decision === "reject") end("rejected", "", notice("", call ? "Rejected. The tool did not run, and its caller is told." : "Rejected. Nothing has changed."));
      else if (call) end("approved", "good", notice("good", "Approved. What the tool answers will be in the trace ", traceLink(held.trace_id), "."));
      else end("approved", "good", showVerdict(mutation));
    } catch (error) {
      const refusal = error.document?.mutation;
      if (refusal && ["db", "shutdown_draining"].includes(refusal.error_code)) fill(result, showVerdict(refusal));
      else if (refusal) end("not applied", "bad", showVerdict(refusal));
      else if (!isUnknown(error) && [404, 409].includes(error.status)) end("no longer held", "", notice("bad", error.message));
      else fill(result, showFailure(error, label));
    }
    result.scrollIntoView({ block: "nearest" });
    decided();
  };
  const controls = [reason, button("Reject", decide("reject", "Reject")), button("Approve", decide("approve", "Approve"), "primary")];
  const choices = h("div.actions.end", may(DECIDE) ? controls : needs(DECIDE, "Deciding"));
  const [title, body] = held.kind === "call" ? ofCall(held) : ofMutation(held, rehearsal);
  const element = h("section.card.padded.stack.approval", h("header", state, title, h("small", time(held.created_at))), body, result, choices);

  let shown;
  const update = ({ rehearsal: report = null }) => {
    if (held.kind === "call" || shown === JSON.stringify(report)) return;
    shown = JSON.stringify(report);
    // With the agent's name, the rehearsal runs none of its new code.
    const asked = { ...held.mutation, proposal: { agent_id: held.agent } };
    fill(rehearsal, report?.verdict ? showReport(report) : offerRehearsal(asked, signal));
  };
  const card = { element, update, kept: false };
  return card;
}

function ofCall({ tool, path, arguments: given, channel, user_id: person, trace_id: traceId }) {
  const title = h("h2", tool ? h("code", plain(tool)) : "A message", " at ", place(path));
  const value = (one) => (typeof one === "string" ? h("span.verbatim", one || '""') : h("code", plain(one)));
  const listed = isObject(given) && tool && Object.entries(given).map(([name, one]) => [h("dt", h("code", name)), h("dd", value(one))]);
  const asked = listed ? (listed.length ? h("dl", listed) : h("p.muted", "None")) : json(given);
  const origin = facts({ Person: person && plain(person), Conversation: channel && plain(channel), Trace: traceLink(traceId) });
  return [title, h("div.columns", section(tool ? "Arguments" : "Body", asked), section("Asked in", origin))];
}

function ofMutation(held, rehearsal) {
  const { id, gate } = held;
  const about = facts({
    Why: held.rationale && plain(held.rationale),
    Expects: held.expected_outcome && plain(held.expected_outcome),
    Evidence: held.evidence != null && plain(held.evidence),
    "Held for": gate.reason,
    Trust: `${gate.trust.toFixed(2)}, ${gate.role}`,
  });
  const others = gate.findings.filter(({ code }) => code !== "rehearsal");
  const submitted = disclosure("As submitted", json(withoutSecrets(held.mutation)));
  const onGraph = h("div.actions", linkButton("graph", { approval: id }, "Show on the graph"));
  const sides = h("div.columns.sides", h("div.stack", showPlan(held.plan, "What it changes"), submitted, onGraph), section("Rehearsal", rehearsal));
  return [h("h2", `Proposed by ${held.agent}`), [about, others.length > 0 && findings({ findings: others }), sides]];
}
