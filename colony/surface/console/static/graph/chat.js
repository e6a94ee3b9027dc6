// The panel for talking to an agent. The way that a turn takes lights up on the graph.

import { get, may, post } from "../api.js";
import { h, morph } from "../dom.js";
import { headersOf, plain } from "../format.js";
import { icon } from "../icons.js";
import { agentsOf, deliver, lastReply, randomId, returned, speaker, undelivered, wordsOf } from "../sending.js";
import { showTurn } from "../turns.js";
import { button, iconButton, link, needs, notice, place } from "../widgets.js";

const READ = "GET /colony/conversations/turns";
const REQUESTS = ["tool", "model", "embeddings"];
const NEAR_END = 60;

export class Chat {
  element = h("aside.panel.chat", { hidden: true, "aria-label": "Chat" });
  /** The button that opens it. */
  opener = button([icon("chat"), "Chat"], () => this.open(), "primary");
  #page;
  #board;
  #target = null;
  #channel = null;
  /** The turns that the colony has stored, and those that were sent from here. */
  #stored = [];
  #sent = [];
  #hasEarlier = false;
  /** The trace whose way is lit. */
  #lit = null;
  /** Events that came before the reply that names their trace. */
  #early = null;
  #frame = 0;
  #reload;

  constructor(page, board) {
    [this.#page, this.#board] = [page, board];
    this.opener.hidden = true;
    for (const name of ["message", "delta"]) page.on(name, (event) => this.#hear(event));
    this.#reload = page.keep(() => this.#load(), { every: 4 });
  }

  /** A colony without an agent is spoken to at its root, if an edge leads in from there. */
  get #targets() {
    const { graph } = this.#board;
    return [...agentsOf(graph), ...(graph.edges.some((edge) => edge.from === "/") ? ["/"] : [])];
  }

  get #running() {
    return this.#sent.find((turn) => turn.running);
  }

  /** The graph has changed. */
  update() {
    this.opener.hidden = !this.#targets.length;
    if (this.#lit && this.#board.selected && !this.#running) this.#light(null);
    this.#draw();
  }

  open(target = this.#target ?? this.#targets[0]) {
    if (target !== this.#target) this.#begin(target, sessionStorage.getItem(storageKey(target)));
    this.element.hidden = false;
    this.#page.remember({ chat: target });
    this.#board.select(null);
    this.#paint();
    this.element.querySelector("textarea")?.focus();
  }

  #close() {
    this.element.hidden = true;
    this.#page.remember({ chat: null });
    this.#light(null);
    this.opener.focus();
  }

  #begin(target, channel) {
    [this.#target, this.#channel, this.#stored, this.#sent, this.#hasEarlier] = [target, channel, [], [], false];
    if (!channel) sessionStorage.removeItem(storageKey(target));
    this.#light(null);
    this.#reload();
  }

  async #load() {
    const channel = this.#channel;
    if (!channel || this.element.hidden || !may(READ)) return;
    // The search answers an unknown conversation without an error.
    if (!this.#stored.length && !(await get("colony/conversations", { channel, limit: 1 })).total) return;
    const page = await get("colony/conversations/turns", { channel }).catch((error) => {
      if (error.status === 404) return { turns: [] };
      throw error;
    });
    if (channel !== this.#channel) return;
    [this.#stored, this.#hasEarlier] = [page.turns, Boolean(page.next)];
    this.#draw();
  }

  async #send(text) {
    const target = this.#target;
    sessionStorage.setItem(storageKey(target), (this.#channel ??= `${speaker()}:${randomId()}`));
    const order = (this.#stored.at(-1)?.id ?? 0) + 0.5;
    const turn = { key: randomId(), order, text, answer: "", calls: [], running: true, pairs: [], working: new Set([target]) };
    const message = { target, call: target !== "/", headers: { channel: this.#channel, user_id: speaker() } };
    this.#sent.push(turn);
    this.#early = [];
    this.#paint(true);
    try {
      for await (const outcome of deliver(text, { ...message, signal: this.#page.signal })) {
        if (!turn.trace_id) this.#accepted(turn, outcome.message_id);
        else if (await this.#ended(turn, outcome, message)) break;
      }
    } catch (error) {
      turn.note = () => notice("bad", !turn.trace_id && !error.status && "It may not have been sent. ", error.message);
      const input = this.element.querySelector("textarea");
      if (!turn.trace_id) input.value ||= text;
    }
    [this.#early, turn.running] = [null, false];
    turn.working.clear();
    for (const call of turn.calls) call.running = false;
    if (this.#lit === turn.trace_id) this.#light(turn);
    this.#draw();
    this.#reload();
    this.#board.refresh();
  }

  #accepted(turn, traceId) {
    const early = this.#early ?? [];
    [turn.trace_id, this.#lit, this.#early] = [traceId, traceId, null];
    for (const event of early) this.#hear(event);
  }

  /** Events can be lost, so the end of a turn is read from the log. */
  async #ended(turn, outcome, { target, call }) {
    const { trace, dead_letters: letters, usage, status } = outcome;
    const lost = letters.find((letter) => letter.message_id === turn.trace_id);
    const row = call ? await returned(outcome) : status === "settled" && lastReply(trace);
    turn.pairs = pairsOf(trace);
    if (lost) turn.note = () => undelivered(lost, target, this.#board.graph);
    else if (row) Object.assign(turn, { answer: await wordsOf(row), error_code: errorOf(row), cost: usage.cost });
    else if (status !== "settled") return false;
    else if (letters.length) turn.note = () => undelivered(letters.at(-1), target, this.#board.graph);
    else turn.note = () => notice("warn", "No answer has come. It may be waiting for an approval.");
    return true;
  }

  #hear(event) {
    if (this.#early) return this.#early.push(event);
    const { from_path: from, to_path: to, hop = {} } = event;
    if (hop.late) this.#reload();
    const turn = this.#running;
    if (!turn || event.trace_id !== turn.trace_id) return;
    if (event.event === "delta") {
      turn.answer += event.text;
      return this.#draw();
    }
    turn.pairs.push([from, to]);
    if (REQUESTS.includes(hop.route)) turn.working.add(to);
    else turn.working.delete(from);
    if (from === this.#target && hop.route === "tool") turn.calls.push({ name: plain(hop.tool_name), at: to, running: true });
    const answered = to === this.#target && turn.calls.find((call) => call.running && call.at === from);
    if (answered) Object.assign(answered, { running: false, error_code: hop.error_code && plain(hop.error_code) });
    if (this.#lit === turn.trace_id) this.#light(turn);
    this.#draw();
  }

  #light(turn) {
    this.#lit = turn?.trace_id;
    this.#board.light(turn?.pairs?.flat(), turn?.pairs, [...(turn?.working ?? [])]);
    this.#draw();
  }

  async #toggleWay({ trace_id }) {
    if (this.#lit === trace_id) return this.#light(null);
    this.#light({ trace_id, pairs: pairsOf((await get("colony/trace", { trace_id, limit: 1000 })).trace) });
  }

  #draw() {
    this.#frame ||= requestAnimationFrame(() => this.#paint());
  }

  #paint(toEnd = false) {
    this.#frame = 0;
    if (this.element.hidden) return;
    const before = this.element.querySelector(".thread");
    const following = toEnd || !before || before.scrollHeight - before.scrollTop - before.clientHeight < NEAR_END;
    morph(this.element, this.#header(), this.#thread(), needs("POST /messages", "Chatting") ?? this.#composer());
    if (following) this.element.querySelector(".thread").scrollTop = 1e9;
  }

  #header() {
    const targets = [...new Set([...this.#targets, this.#target])];
    const options = targets.map((path) => h("option", { value: path, selected: path === this.#target }, path));
    const choice = { "aria-label": "Agent", "data-key": `agent ${this.#target}`, onchange: ({ target }) => this.open(target.value) };
    const anew = () => {
      this.#begin(this.#target, null);
      this.open();
    };
    return h(
      "header",
      h("h2", "Chat with ", targets.length > 1 ? h("select", choice, options) : this.#target),
      this.#channel && iconButton("plus", "New conversation", anew),
      iconButton("close", "Close the chat", () => this.#close()),
    );
  }

  #thread() {
    const own = (stored) => !stored.late && this.#sent.find((turn) => turn.trace_id === stored.trace_id);
    const stored = this.#stored.map((turn) => ({ ...turn, order: turn.id, key: own(turn)?.key }));
    const unstored = this.#sent.filter(({ key }) => !stored.some((turn) => turn.key === key));
    const turns = [...stored, ...unstored].sort((a, b) => a.order - b.order);
    const show = (turn) => {
      const lit = this.#lit === turn.trace_id;
      const more = turn.trace_id && button(lit ? "Hide its way" : "Show its way", () => this.#toggleWay(turn), "quiet");
      return showTurn(turn, { more, note: turn.running ? this.#heldUp(turn) : turn.note?.() });
    };
    return h(
      "div.thread",
      { "data-key": "thread", role: "log", tabindex: 0, "aria-label": "Conversation" },
      this.#hasEarlier && link("conversations", { channel: this.#channel }, "Earlier turns"),
      turns.length ? turns.map(show) : h("p.empty", "This is the live colony, and its tools really run. The way that a turn takes lights up on the graph."),
    );
  }

  #heldUp(turn) {
    const paused = this.#board.graph.nodes.find((node) => node.paused && turn.working.has(node.path));
    return paused && notice("warn", "It waits, because ", place(paused.path), " is paused.");
  }

  #composer() {
    const onsubmit = (event) => {
      event.preventDefault();
      const input = event.currentTarget.elements.text;
      if (this.#running || !input.value.trim()) return;
      const text = input.value;
      input.value = "";
      this.#send(text);
    };
    const onkeydown = (event) => {
      if (event.key === "Escape") this.#close();
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      event.target.form.requestSubmit();
    };
    const stoppable = this.#running?.trace_id && may("POST /colony/conversations/cancel");
    return h(
      "form.composer",
      { "data-key": "composer", onsubmit },
      h("textarea", { name: "text", rows: 1, placeholder: "Write a message", "aria-label": "Message", onkeydown }),
      stoppable
        ? button("Stop", () => post("colony/conversations/cancel", { channel: this.#channel }))
        : h("button.primary.square", { "data-key": "send", "aria-label": "Send", disabled: Boolean(this.#running) }, icon("send")),
    );
  }
}

const storageKey = (target) => `colony.chat ${location.pathname} ${speaker()} ${target}`;
const pairsOf = (rows) => rows.map((row) => [row.from_path, row.to_path]);

function errorOf(row) {
  const { hop } = headersOf(row);
  return hop.error_code != null ? plain(hop.error_code) : hop.route === "error" && "error";
}
