// The draft as a whole: its edits, their plan and rehearsal, and its JSON.

import { fill, h } from "../dom.js";
import { plain } from "../format.js";
import { showPlan } from "../verdicts.js";
import { button, iconButton, notice } from "../widgets.js";
import { absolute } from "./draft.js";

const MOST_EDITS = 100;
const EDITABLE = ["add_nodes", "add_edges", "replace_nodes"];

const ends = ({ from, to } = {}) => `${absolute(from)} → ${absolute(to)}`;
const WORDS = {
  add_nodes: ({ name }) => `Add ${absolute(name)}`,
  replace_nodes: ({ match }) => `Change ${absolute(match?.name)}`,
  remove_nodes: ({ match }) => `Disconnect ${absolute(match?.name)}`,
  add_edges: (edge) => `Connect ${ends(edge)}`,
  remove_edges: ({ match }) => `Remove ${ends(match ?? {})}`,
};

const HINTS = [
  ["Change a cell", "Select it, and edit its prompt, code or params."],
  ["Draw an edge", "Drag from the dot on a node to another node."],
  ["Then try it", "Nothing changes until you apply the draft. You can rehearse it on recent conversations first."],
];

export class Review {
  #draft;
  #open;
  #told = h("div.stack");
  #edits = h("div.stack");
  #editor = h("textarea", { rows: 12, spellcheck: "false", "aria-label": "Mutation", placeholder: "Paste a mutation or a manifest" });
  plan = h("div.stack");
  rehearsal = h("div.stack");

  /** `open` is given the operation and index of an edit that the user wants to go on with. */
  constructor(draft, open) {
    this.#draft = draft;
    this.#open = open;
    this.#editor.addEventListener("input", () => draft.write(this.#editor.value));
    this.element = h("div.stack", this.#told, this.#edits, this.plan, this.rehearsal, h("details", h("summary", "As JSON"), this.#editor));
  }

  /** The draft has changed, so what was shown of it no longer holds. */
  update() {
    const draft = this.#draft;
    if (this.#editor.value !== draft.text) this.#editor.value = draft.text;
    const edits = Object.entries(draft.body.diff ?? {}).flatMap(([operation, entries]) => entries.map((entry, index) => [operation, entry, index]));
    const chip = ([operation, entry, index]) => {
      const text = Object.hasOwn(WORDS, operation) ? WORDS[operation](entry) : `${operation} ${plain(entry.name ?? entry.match?.name ?? entry.target)}`;
      const label = EDITABLE.includes(operation) ? button(text, () => this.#open(operation, index), "quiet") : h("span", text);
      return h("li", label, iconButton("close", `Discard: ${text}`, () => draft.discard(operation, index)));
    };
    fill(
      this.#edits,
      draft.empty ? h("dl.hints", HINTS.map(([title, text]) => [h("dt", title), h("dd", text)])) : h("ul.edits", edits.slice(0, MOST_EDITS).map(chip)),
      !draft.stored && notice("warn", "This draft is too large for the browser to keep, so a reload would lose it."),
    );
    for (const part of [this.#told, this.plan, this.rehearsal]) fill(part);
  }

  showPlan(plan) {
    fill(this.plan, plan && showPlan(plan));
  }

  /** Say what became of the last draft. */
  tell(...children) {
    fill(this.#told, children).scrollIntoView({ block: "nearest" });
  }

  reveal(part) {
    this[part].scrollIntoView({ block: "start" });
  }
}
