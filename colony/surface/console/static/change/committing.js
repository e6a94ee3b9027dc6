// Apply and undo. An answer may be lost on its way, so the history says what really happened.

import { get, may, search, verdict } from "../api.js";
import { fill, h } from "../dom.js";
import { showPlan, showVerdict } from "../verdicts.js";
import { button, needs, notice } from "../widgets.js";

const SEARCHED = 200;

/** Only the colony's own refusal is known to have changed nothing. */
export const isUnknown = (error) => !(error.status < 500);

export const showFailure = (error, again) =>
  isUnknown(error)
    ? notice("warn", h("b", "The outcome is not known. "), `${error.message} Press ${again} again: it takes effect only once.`)
    : notice("bad", error.message);

/** The verdict on the draft's last Apply, if that was committed or held. */
export async function earlierVerdict({ sent }) {
  if (!sent) return null;
  const { mutations } = await get("colony/mutations", { newest: true, limit: SEARCHED });
  const row = mutations.find((one) => one.status !== "rejected" && one.payload_json.includes(sent));
  return row && { outcome: row.status, id: row.id, graph_version: row.graph_version };
}

/** As one commit, and only on the version of the graph that was planned against. */
export async function apply(draft, version) {
  const earlier = await earlierVerdict(draft);
  if (earlier) return earlier;
  const retried = Boolean(draft.sent);
  draft.mark(draft.sent ?? crypto.getRandomValues(new BigUint64Array(2)).join(""));
  const { document } = draft;
  const pinned = { ...document, ...(document.manifest && { atomic: true }), if_graph_version: version, _draft: draft.sent };
  const lookUp = async (error) => (await earlierVerdict(draft).catch(() => null)) ?? Promise.reject(error);
  const outcome = await verdict("colony/mutations", pinned).catch(lookUp);
  // The first try may have been slow, and not lost.
  const first = retried && outcome.outcome === "rejected" && (await earlierVerdict(draft));
  draft.mark(null);
  return first || outcome;
}

/** A button that shows what undoing `id` would do, and then offers to do it. */
export function undoing(id, then = () => {}) {
  if (!may("POST /colony/mutations/<id>/undo")) return needs("POST /colony/mutations/<id>/undo", "Undoing");
  const path = `colony/mutations/${encodeURIComponent(id)}`;
  const element = h("div.stack.undoing");
  const start = () => h("div.actions", button("Undo…", preview));
  const show = (...children) => {
    fill(element, children).scrollIntoView({ block: "nearest" });
    element.querySelector("button")?.focus({ preventScroll: true });
  };
  const undone = async () => {
    const { undone_by: undo } = (await get(path)).mutation;
    return undo && { ...(await get(`colony/mutations/${undo}`)).mutation, outcome: "committed" };
  };
  async function preview() {
    const plan = await verdict(`${path}/undo?plan=true`).catch((error) => ({ error }));
    if (plan.outcome !== "valid") return show(plan.error ? notice("bad", plan.error.message) : showVerdict(plan), start());
    const failure = h("div.stack");
    const confirm = async () => {
      try {
        // A second try after a lost answer would stand in the history as a rejected undo.
        let outcome = (await undone()) || (await verdict(`${path}/undo${search({ if_graph_version: plan.graph_version })}`));
        if (outcome.outcome !== "committed") outcome = (await undone()) || outcome;
        show(showVerdict(outcome), outcome.outcome !== "committed" && start());
        then();
      } catch (error) {
        fill(failure, showFailure(error, "Undo"));
      }
    };
    const choices = h("div.actions", button("Cancel", () => show(start())), button("Undo", confirm, "primary"));
    show(showPlan(plan, "An undo would do this"), failure, choices);
  }
  return fill(element, start());
}
