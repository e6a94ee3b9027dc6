// Running a rehearsal, and its report.

import { get, may, post } from "../api.js";
import { fill, h, morph } from "../dom.js";
import { cost, count, duration, plain } from "../format.js";
import { showVerdict } from "../verdicts.js";
import { badge, button, disclosure, needs, notice, table, traceLink } from "../widgets.js";

const TONES = { better: "good", same: "good", worse: "bad", unclear: "warn" };
const OPEN_EXAMPLES = 2;

export const percent = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);

/** Shows progress and then the report in `element`, and gives the report. Aborting cancels it. */
export async function rehearse(document, element, signal) {
  const show = (...children) => signal.aborted || fill(element, children);
  show(h("p.muted", "Making a copy of the colony…"));
  try {
    let { rehearsal } = await post("colony/rehearsals", document);
    const path = `colony/rehearsals/${rehearsal.id}`;
    const cancel = () => post(`${path}/cancel`);
    while (rehearsal.state === "running") {
      if (signal.aborted) return void (await cancel());
      const { done, total } = rehearsal.progress;
      const bar = h("progress", { value: total ? done : 0, max: total || 1, "aria-label": "Rehearsal" });
      morph(element, h("div.line", h("span.number", total ? `${done} of ${count(total, "turn")}` : "Starting…"), bar, button("Stop", cancel)));
      ({ rehearsal } = await get(path, { wait: 1 }));
    }
    const { report, fault, state } = rehearsal;
    show(report ? showReport(report) : notice(fault ? "bad" : "", fault ? `The rehearsal failed: ${fault}` : `The rehearsal was ${state}.`));
    return signal.aborted ? undefined : report;
  } catch (error) {
    const refusal = error.document?.mutation;
    show(refusal ? showVerdict(refusal) : notice("bad", `There is no rehearsal. ${error.message}`));
  }
}

/** For a change that has not been rehearsed. */
export function offerRehearsal(document, signal) {
  const result = h("div.stack", h("p.muted", "It has not been tried on recorded conversations. That may call the model, and changes nothing."));
  const start = may("POST /colony/rehearsals") && h("div.actions", button("Rehearse", () => rehearse(document, result, signal)));
  return [result, start || needs("POST /colony/rehearsals", "Rehearsing")];
}

export function showReport(report) {
  const { verdict, reason, turns, checks = {}, examples = [], withheld = [], skipped = [], unreached = [] } = report;
  const measures = [
    ...Object.entries(checks).map(([name, one]) => [h("code", name), percent(one.before), moved(percent(one.after), one.after - one.before)]),
    ...(report.cost ? [["cost of a turn", cost(report.cost.before), cost(report.cost.after)]] : []),
    ...(report.seconds ? [["time of a turn", duration(report.seconds.before * 1000), duration(report.seconds.after * 1000)]] : []),
  ];
  const notes = [
    turns > 0 && `${count(turns, "turn")}: ${report.same} the same, ${report.changed} changed, ${report.failed} failed. It took ${count(report.model_calls, "model call")} and ${cost(report.spent)}.`,
    ...skipped.map((one) => `${count(one.turns, "turn")} skipped: ${one.reason}.`),
    ...withheld.map(({ cell, tool, count: n }) => `Not run, since it acts on the world: ${tool ?? "a message"} at ${cell}, ${count(n, "time")}.`),
    ...Object.entries(checks).map(([name, { fault }]) => fault && `The check ${name} raised: ${fault}`),
    turns > 0 && unreached.length > 0 && `No turn came to ${unreached.join(", ")}.`,
  ];
  const rest = examples.slice(OPEN_EXAMPLES);
  return h(
    "div.stack.report",
    notice(TONES[verdict], h("b", `${verdict[0].toUpperCase()}${verdict.slice(1)}: `), reason),
    turns > 0 && table({ "": (row) => row[0], "#Before": (row) => row[1], "#After": (row) => row[2] }, measures),
    h("div", notes.filter(Boolean).map((text) => h("p", h("small", text)))),
    examples.slice(0, OPEN_EXAMPLES).map(example),
    rest.length > 0 && disclosure(`${count(rest.length, "more turn")}`, h("div.stack", rest.map(example))),
  );
}

const moved = (text, by) => (by ? h(`b.toned.${by > 0 ? "good" : "bad"}`, text) : text);

function example({ text, trace_id: traceId, before, after }) {
  const differing = Object.keys({ ...before.scores, ...after.scores }).filter((name) => before.scores[name] !== after.scores[name]);
  const score = (name, value) => value != null && badge(`${value === 1 ? "passes" : value ? percent(value) : "fails"} ${name}`, value === 1 ? "good" : "bad");
  const call = (one) => h("p.call", h("code", h("b", one.name), " ", plain(one.arguments)), one.result != null && h("small", plain(one.result)));
  const side = (title, { calls, answer, error, scores }) =>
    h("div", h("h3", title), calls.map(call), error ? h("p.toned.bad", plain(error)) : h("p", [answer]), differing.map((name) => score(name, scores[name])));
  return h("div.example", h("div.asked", h("b", [text]), traceLink(traceId)), side("Before", before), side("After", after));
}
