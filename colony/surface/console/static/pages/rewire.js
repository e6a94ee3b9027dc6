// Edit the graph. Edits gather in a draft, which is planned, rehearsed and applied as one mutation.

import { verdict } from "../api.js";
import { cellForm, newCellForm, palette } from "../change/cell_forms.js";
import { apply, earlierVerdict, showFailure, undoing } from "../change/committing.js";
import { absolute, Draft, isBelow, relative, sameEdge, written } from "../change/draft.js";
import { edgeForm } from "../change/edge_form.js";
import { ports } from "../change/ports.js";
import { rehearse } from "../change/rehearsal.js";
import { Review } from "../change/review.js";
import { fill, h, set } from "../dom.js";
import { Board } from "../graph/board.js";
import { icon } from "../icons.js";
import { showVerdict, warnings } from "../verdicts.js";
import { button, notice, typeMark } from "../widgets.js";

const REPLAY = 500;
const PAUSE_MS = 300;

export default function rewire(page) {
  return new Editor(page).start(page.query);
}

class Editor {
  #draft = new Draft();
  #review = new Review(this.#draft, (operation, index) => this.#editEntry(operation, index));
  #title = h("header");
  #body = h("div.scrolled");
  #problems = h("div.stack.problems");
  #buttons = h("div.actions");
  /** What is open in place of the review: `{element}`, and for an edge the rest of `edgeForm`. */
  #form = null;
  /** The answer to the plan of the draft as it is now, and what a rehearsal made of it. */
  #outcome = null;
  #report = null;
  #edition = new AbortController();
  #selection;
  #timer;
  #page;
  #board;

  constructor(page) {
    this.#page = page;
    this.#board = new Board(page, () => {
      drawPorts();
      this.#follow(this.#board.selected);
    });
    const drawPorts = ports(this.#board, (from, to) => this.#editEdge({ from, to }));
    const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && this.#done();
    const panel = h("aside.panel.editor", { "aria-label": "Draft", onkeydown }, this.#title, this.#body, h("footer", this.#problems, this.#buttons));
    page.element.classList.add("full");
    page.show(h("div.split", this.#board.element, panel));
    this.#draft.addEventListener("change", () => this.#changed());
    page.signal.addEventListener("abort", () => this.#edition.abort());
  }

  async start({ select, template }) {
    this.#page.remember({ select: null, template: null });
    const earlier = await earlierVerdict(this.#draft).catch(() => null);
    await this.#board.loaded;
    this.#showReview();
    if (earlier) this.#applied(earlier);
    else this.#changed();
    if (template) this.#add({ template });
    else if (select) this.#board.find(select);
  }

  #changed() {
    this.#edition.abort();
    this.#edition = new AbortController();
    this.#outcome = this.#report = null;
    this.#review.update();
    this.#showButtons();
    clearTimeout(this.#timer);
    if (!this.#draft.empty) return void (this.#timer = setTimeout(() => this.#plan(), PAUSE_MS));
    fill(this.#problems);
    this.#board.preview(null);
  }

  async #plan() {
    clearTimeout(this.#timer);
    const [draft, { signal }] = [this.#draft, this.#edition];
    if (draft.empty || this.#page.signal.aborted) return;
    const outcome = await verdict(`colony/plan?replay=${REPLAY}`, draft.source).catch((error) => ({ error }));
    if (signal.aborted) return;
    this.#outcome = outcome;
    const valid = outcome.outcome === "valid";
    this.#board.preview(valid ? outcome : draft.sketch());
    this.#review.showPlan(valid && outcome);
    this.#showProblems();
    this.#showButtons();
  }

  #showProblems() {
    const { error, outcome, warnings: all = [] } = this.#outcome ?? {};
    fill(this.#problems, error ? notice("bad", error.message) : outcome === "rejected" && showVerdict(this.#outcome));
    if (this.#form?.doubts) fill(this.#form.doubts, warnings({ warnings: all.filter(this.#form.concerns) }));
  }

  #showButtons() {
    const unplanned = this.#outcome?.outcome !== "valid";
    const label = this.#report?.verdict === "worse" ? "Apply anyway" : "Apply";
    const stage = JSON.stringify([Boolean(this.#form), this.#draft.empty, unplanned, label]);
    if (stage === this.#buttons.stage) return;
    this.#buttons.stage = stage;
    const focused = this.#buttons.contains(document.activeElement);
    const plan = async () => {
      await this.#plan();
      this.#review.reveal("plan");
    };
    const discard = () => confirm("Discard the whole draft?") && this.#draft.write("");
    const reviewing = !this.#draft.empty && [
      button("Discard", discard, "quiet"),
      button("Plan", plan),
      set(button("Rehearse", () => this.#rehearse()), { disabled: unplanned }),
      set(button(label, () => this.#apply(), "primary"), { disabled: unplanned }),
    ];
    fill(this.#buttons, this.#form ? button("Done", () => this.#done(), "primary") : reviewing);
    if (focused) this.#title.querySelector("h2").focus();
  }

  async #rehearse() {
    const running = rehearse(this.#draft.source, this.#review.rehearsal, this.#edition.signal);
    this.#review.reveal("rehearsal");
    this.#report = await running;
    this.#review.reveal("rehearsal");
    this.#showButtons();
  }

  async #apply() {
    // What is typed meanwhile would be thrown away with the draft.
    this.#body.inert = this.#title.inert = this.#board.element.inert = true;
    const outcome = await apply(this.#draft, this.#outcome.graph_version).catch((error) => ({ error }));
    this.#body.inert = this.#title.inert = this.#board.element.inert = false;
    if (outcome.error) return fill(this.#problems, showFailure(outcome.error, "Apply"));
    if (outcome.outcome !== "rejected") return this.#applied(outcome);
    if (outcome.error_code !== "stale_graph_version") return fill(this.#problems, showVerdict(outcome));
    this.#changed();
    await this.#plan();
    this.#problems.prepend(notice("warn", h("b", "Not applied. "), "The graph has changed since the plan. Read the new plan, then apply it."));
  }

  #applied(outcome) {
    this.#draft.write("");
    this.#board.refresh();
    const undo = outcome.outcome === "committed" && undoing(outcome.id ?? outcome.ids[0], () => fill(told));
    const told = h("div.stack", showVerdict(outcome));
    this.#review.tell(told, undo);
  }

  #done() {
    if (!this.#form) return this.#plan();
    if (!this.#mayLeave()) return;
    this.#showReview();
    this.#title.querySelector("h2").focus();
  }

  /** A field that holds no value yet is not in the draft, so leaving would lose it. */
  #mayLeave() {
    const fields = [...(this.#form?.element.elements ?? [])];
    const broken = fields.find(({ validity }) => validity.customError);
    for (let fold = broken; (fold = fold?.parentElement.closest("details")); ) fold.open = true;
    broken?.focus();
    return !broken;
  }

  #showReview() {
    this.#form = null;
    this.#board.select(null);
    const adding = [
      button([icon("plus"), "Cell"], () => this.#open("Add a cell", null, () => palette((source) => this.#add(source)))),
      button([icon("plus"), "Edge"], () => this.#editEdge({})),
    ];
    ["Add a cell", "Add an edge"].forEach((label, n) => set(adding[n], { "aria-label": label }));
    fill(this.#title, h("h2", { tabindex: -1 }, "Draft"), adding);
    fill(this.#body, this.#review.element).scrollTop = 0;
    this.#showButtons();
  }

  /** `make` gives the fields. */
  async #open(title, type, make, more = {}) {
    const element = h("form.stack", { novalidate: true, onsubmit: (event) => event.preventDefault() });
    const form = (this.#form = { element, ...more });
    const heading = h("h2", { tabindex: -1 }, title);
    fill(this.#title, type && typeMark(type), heading);
    fill(this.#body, element);
    this.#showButtons();
    const broken = () => notice("bad", "The draft's JSON is broken. Mend it, or discard the draft.");
    try {
      fill(element, this.#draft.document ? await make() : broken());
    } catch (error) {
      fill(element, notice("bad", error.message));
    }
    if (this.#form !== form) return;
    this.#showProblems();
    // On a phone, a keyboard would cover the form.
    const first = matchMedia("(pointer: fine)").matches && element.querySelector("select:invalid, input, textarea");
    (first || heading).focus({ preventScroll: true });
  }

  #standing() {
    const { nodes, hives } = this.#board.graph;
    return [...nodes, ...hives].map(({ path }) => path);
  }

  #add(source) {
    if (!this.#draft.document) return this.#open("Add a cell", null, () => null);
    this.#editEntry("add_nodes", this.#draft.addNode(source, this.#standing()));
  }

  #editEntry(operation, index) {
    const entry = this.#draft.entries(operation)[index];
    if (operation === "add_edges") return this.#editEdge({ index });
    if (operation === "replace_nodes") return this.#board.find(absolute(entry.match?.name));
    const path = () => absolute(this.#draft.entries(operation)[index].name);
    const actions = this.#nodeActions(path, "Remove from the draft", () => this.#draft.discard(operation, index));
    this.#open("A new cell", entry.type, async () => [await newCellForm(this.#draft, index, this.#standing()), actions]);
  }

  #nodeActions(path, label, remove) {
    const removeAndClose = () => {
      remove();
      this.#showReview();
    };
    return h("div.actions", button("Connect to…", () => this.#editEdge({ from: path() })), button(label, removeAndClose, "danger"));
  }

  #editEdge(which) {
    if (!this.#mayLeave()) return;
    this.#board.select(null);
    const form = this.#draft.document && edgeForm(this.#draft, this.#board, which, () => this.#showReview());
    this.#open(which.standing ? "Edge" : "A new edge", null, () => form.fields, form);
  }

  /** Open the form of what has been selected on the graph. */
  #follow(selected) {
    const key = selected?.path ?? selected?.key;
    if (key === this.#selection) return;
    this.#selection = key;
    if (!selected) return;
    if ((selected.path && this.#form?.pick?.(selected.path)) || !this.#mayLeave()) return this.#board.select(null);
    if (selected.edges) return this.#chooseEdge(selected.edges);
    const { path, type, node } = selected;
    const index = this.#draft.entries("add_nodes").findIndex(({ name }) => isBelow(path, name));
    if (index >= 0) return this.#editEntry("add_nodes", index);
    if (!this.#standing().includes(path)) return this.#open(path, type, () => h("p.muted", "No node stands here yet."));
    const removal = { match: { name: relative(path) }, ...(type === "hive" && { subtree: true }) };
    const actions = this.#nodeActions(() => path, "Disconnect", () => this.#draft.edit((list) => list("remove_nodes").push(removal)));
    const edges = this.#board.tree.edges.filter((edge) => edge.from === path || edge.to === path);
    const wired = edges.length > 0 && h("details", h("summary", `Edges (${edges.length})`), this.#edgeButtons(edges));
    this.#open(path, type, async () => [await cellForm(this.#draft, { path, type }), wired, node.id && actions]);
  }

  #chooseEdge(edges) {
    const live = edges.filter(({ mark }) => mark !== "removed");
    if (live.length === 1) return this.#editDrawn(live[0]);
    this.#open("Edges", null, () => (live.length ? this.#edgeButtons(live) : h("p.muted", "The draft removes this edge.")));
  }

  #edgeButtons(edges) {
    const option = (edge) => h("span", h("code", `${edge.from} → ${edge.to}`), h("small", edge.condition ?? "always"));
    return edges.filter(({ mark }) => mark !== "removed").map((edge) => button(option(edge), () => this.#editDrawn(edge), "option"));
  }

  #editDrawn(edge) {
    const index = this.#draft.entries("add_edges").findIndex((entry) => sameEdge(entry, written(edge)) || sameEdge(entry, edge));
    if (index >= 0) return this.#editEdge({ index });
    if (!edge.mark) return this.#editEdge({ standing: edge });
    this.#open("Edge", null, () => h("p.muted", "This edge comes with another edit of the draft."));
  }
}
