// The panel beside the graph, for the selected cell, hive or wire.

import { get, may, parse, post } from "../api.js";
import { h, morph } from "../dom.js";
import { clip, count, headersOf, lastWords, plain, stateOf } from "../format.js";
import { icon } from "../icons.js";
import { deliver, elsewhere, lastReply, undelivered, wordsOf } from "../sending.js";
import { badge, button, edgeItem, facts, iconButton, link, linkButton, needs, notice, place, section, toast, traceLink, typeMark } from "../widgets.js";
import { showActivity, showConfig, showOffers } from "./details.js";

const MOST_EDGES = 100;
const LONGEST_QUOTE = 600;
const LIFE = { Awake: "awake", Asleep: "asleep", NotYetSpawned: "has not run yet" };

/** Gives the panel, and the function that brings it up to date with a board. */
export function inspector(page, openChat) {
  const element = h("aside.panel.inspector", { hidden: true, "aria-label": "Selection" });
  let board;
  /** What has been loaded for the selected path, and what came of the last turn sent to it. */
  let known = {};

  // A link to another node of this graph selects it, which keeps the view.
  page.element.addEventListener("click", (event) => {
    const path = new URLSearchParams(event.target.closest("a[href^='./graph']")?.search).get("select");
    if (!board?.tree.items.has(path) || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    event.stopPropagation();
    board.find(path);
  });
  element.addEventListener("keydown", (event) => event.key === "Escape" && close());

  function close() {
    const drawn = board.view.items.get(board.selected?.path);
    board.select(null);
    drawn?.focus({ preventScroll: true });
  }

  const load = async () => {
    const [mine, { node, path } = {}] = [known, board?.selected ?? undefined];
    if (!node?.cell_id) return;
    const [activity, config, health] = await Promise.all([
      get("colony/cell/activity", { path }),
      may("GET /colony/cell/config") ? get("colony/cell/config", { path }) : null,
      node.failed || node.failing || node.restarts ? get("health") : null,
    ]).catch((error) => {
      if (error.status === 404) return [];
      throw error;
    });
    Object.assign(mine, { activity, config, trouble: health?.trouble.find((one) => one.path === path)?.cause });
    draw();
  };
  const reload = page.keep(load, { on: ["mutation"], every: 5 });

  async function send(text) {
    const mine = known;
    const tell = (outcome) => {
      mine.outcome = outcome;
      draw();
    };
    tell(() => notice("", "Sending…"));
    try {
      for await (const outcome of deliver(text, { target: mine.path, signal: page.signal })) {
        if (outcome.status) tell(await outcomeOf(outcome, mine.path, board));
        if (mine !== known) break;
      }
    } catch (error) {
      tell(() => notice("bad", error.message));
      if (mine === known) element.querySelector("form").elements.text.value ||= text;
    }
    reload();
    board.refresh();
  }

  function draw() {
    const { selected, tree, positions } = board;
    element.hidden = !selected;
    if (!selected) return;
    const { node, path, type, tally } = selected;
    const closer = iconButton("close", "Close", close);
    if (!node) return morph(element, h("header", h("h2", "Edges"), closer), edgeList("On this wire", selected.edges));
    const at = (end) => tree.edges.filter((edge) => edge[end] === path);
    const chat = type === "agent" && button([icon("chat"), "Chat"], () => openChat(path), "primary");
    const part = (name, ...content) => h("div.stack", { "data-key": `${name} ${path}` }, content);
    morph(
      element,
      h("header", typeMark(type), h("h2", path), closer),
      part("about", describe(node, type, tally, known.config), known.trouble && notice("bad", known.trouble)),
      part("actions", h("div.actions", chat, actions(board, node, type, Boolean(positions[node.id]))), node.id && needs("POST /colony/pause", "Pausing or dragging")),
      part("send", node.id && !chat && (needs("POST /messages", "Sending") ?? sendForm(send)), known.outcome?.()),
      part("activity", known.activity && showActivity(known.activity)),
      part("config", known.activity && showConfig(known.config)),
      part("offers", showOffers(node, tree)),
      part("edges", edgeList("Edges out", at("from")), edgeList("Edges in", at("to"))),
    );
  }

  function update(current) {
    board = current;
    if (known.path !== board.selected?.path) {
      known = { path: board.selected?.path };
      element.scrollTop = 0;
      reload();
    }
    draw();
  }
  return [element, update];
}

function describe(node, type, tally, config) {
  if (node.vacant) {
    return h("p.muted", type === "slot" ? "Edges name this path, but no node is here." : "The colony itself answers here.");
  }
  const state = stateOf(node);
  return facts({
    State: h("span", badge(state), " ", state === "active" && h("span.muted", LIFE[node.lifecycle_status])),
    Type: type + (node.sealed ? ", sealed" : ""),
    Model: config?.model && h("code", config.model),
    Holds: type === "hive" && count(tally.cells, "cell"),
    Template: node.template && link("templates", { name: node.template }, `${node.template} ${node.template_version ?? ""}`),
    Queued: node.queued || null,
    Restarts: node.restarts || null,
    Id: h("code", node.id),
  });
}

function actions(board, node, type, pinned) {
  const { path } = node;
  const verb = node.paused ? "resume" : "pause";
  const act = async () => {
    const answer = await post(`colony/${verb}`, { path });
    if (verb === "resume" && answer.paused) toast("warn", `It stays paused with ${answer.paused_by.join(", ")}.`);
    board.refresh();
  };
  return [
    node.id && may(`POST /colony/${verb}`) && button(node.paused ? "Resume" : "Pause", act),
    node.id && may("POST /colony/plan") && linkButton("rewire", { select: path }, "Edit"),
    linkButton("messages", { path }, "Messages"),
    type === "hive" && path !== board.graph.scope && linkButton("graph", { scope: path }, "Show alone"),
    pinned && board.movable(board.selected) && button("Unpin", () => board.release([board.selected])),
  ];
}

function sendForm(send) {
  const onsubmit = (event) => {
    event.preventDefault();
    send(event.target.elements.text.value);
    event.target.reset();
  };
  const input = h("input", { name: "text", required: true, autocomplete: "off", placeholder: "Send a user's turn", "aria-label": "Text to send" });
  return h("form.filters", { onsubmit }, input, h("button", "Send"));
}

/** A function that draws what has come of a turn so far. */
async function outcomeOf({ message_id: id, status, trace, dead_letters: letters }, target, board) {
  const say = (tone, ...text) => () => notice(tone, text.map((part) => part?.cloneNode?.(true) ?? part), h("small", "Trace ", traceLink(id)));
  const lost = letters.find((letter) => letter.message_id === id);
  if (lost) return () => undelivered(lost, target, board.graph);
  if (status !== "settled") return say("", "It is still under way.");
  const [reply, letter] = [lastReply(trace), letters.at(-1)];
  const code = reply && headersOf(reply).hop.error_code;
  const words = reply && h("p", await wordsOf(reply));
  if (code) return say("bad", h("b", `It failed: ${plain(code)}`), words);
  if (!letter) return say("good", reply ? "It was answered." : "It was handled.", words);
  const failure = (await get("colony/dead_letters", { id: letter.id })).dead_letters[0]?.failure;
  const dead = link("dead_letters", { id: letter.id }, h("code", letter.error_code));
  const { message } = (await get(`colony/dead_letters/${letter.id}`)).dead_letter;
  const unheard = letter.error_code === "no_route" && lastWords(message.body_kind === "blob" ? message.blob_body : parse(message.body_payload));
  const said = words || (unheard && h("p", clip(unheard, LONGEST_QUOTE)));
  const instead = failure?.error_code === "invalid_input" && elsewhere(target, board.graph);
  if (failure) return say("bad", h("b", `It failed: ${failure.error_code}`), " at ", place(failure.path), ". See the dead letter ", dead, ".", said, instead);
  return say("warn", "It arrived, but a message from ", place(letter.sender_path), " then became the dead letter ", dead, ".", said);
}

function edgeList(title, edges) {
  const rest = edges.length > MOST_EDGES && h("li.muted", `and ${edges.length - MOST_EDGES} more`);
  return edges.length > 0 && section(title, h("ul", edges.slice(0, MOST_EDGES).map((edge) => edgeItem(edge)), rest));
}
