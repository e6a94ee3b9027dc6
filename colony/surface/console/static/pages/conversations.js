// Finding turns, and reading their conversation as a chat.

import { get, post } from "../api.js";
import { fill, h, morph, whenChanged } from "../dom.js";
import { cost, count, number } from "../format.js";
import { marked, scores, showTurn } from "../turns.js";
import { badge, button, DAYS, empty, filters, heading, iconButton, link, linkButton, notice, place, time } from "../widgets.js";

const SCORE = { type: "number", min: 0, max: 1, step: "any" };
const USUAL = { text: { label: "Words", type: "search" }, user_id: "Person" };
const RARE = {
  ...DAYS,
  error: { label: "Outcome", options: { "": "Any outcome", any: "Failed" } },
  agent: { label: "Agent", class: "short" },
  check: { label: "Check", class: "short" },
  min_score: { label: "Min score", ...SCORE },
  max_score: { label: "Max score", ...SCORE },
};

export default function conversations(page) {
  const wanted = Object.fromEntries(Object.keys({ ...USUAL, ...RARE }).map((name) => [name, page.query[name]]));
  const searching = Object.values(wanted).some(Boolean);
  const [report, list] = [h("div.stack"), h("section.card.hits")];
  const [element, read] = reader(page, (said) => {
    fill(report, said);
    refresh();
  });
  let found;

  const choose = (turn) => {
    page.remember({ channel: turn?.channel, turn: searching ? turn?.id : null });
    const closed = !turn && list.querySelector("[aria-current]");
    read();
    draw();
    if (closed) closed.focus();
  };
  const hit = (turn) => {
    const chosen = searching ? String(turn.id) === String(page.query.turn) : turn.channel === page.query.channel;
    return h(
      "button.hit",
      { "data-key": searching ? turn.id : turn.channel, "aria-current": chosen && "true", onclick: () => choose(turn) },
      h("span.line", h("b.gist", turn.user_id ?? turn.channel), h("small", time(turn.created_at))),
      h("span.gist", marked(around(turn.text, wanted.text), wanted.text)),
      h("span.gist.muted", marked(around(turn.answer, wanted.text), wanted.text)),
      h("span.actions", turn.error_code && badge(turn.error_code, "bad"), scores(turn)),
    );
  };
  const draw = () => {
    const { turns, total, total_capped: capped, next } = found;
    const at = (before, label) => linkButton("conversations", { ...wanted, before }, label);
    const nothing = searching ? "No turn matches." : ["No agent has had a turn yet. Talk to one on the ", link("graph", {}, "graph"), "."];
    morph(
      list,
      turns.length > 0 && h("h3", capped && "More than ", count(total, searching ? "turn" : "conversation")),
      turns.length ? turns.map(hit) : empty(nothing),
      h("div.actions.padded", page.query.before && at(null, "Newest"), next && at(next, "Older")),
    );
  };
  const load = async () => {
    found = await get("colony/conversations", { ...wanted, before: page.query.before });
    draw();
  };
  const refresh = page.keep(load, { every: 5 });
  element.addEventListener("close", () => choose(null));
  page.element.classList.add("tall");
  page.show(
    heading("Conversations", "What people asked, and what the agents answered."),
    filters(page, USUAL, { rare: RARE, dropped: { channel: null, turn: null } }),
    report,
    h("div.reading", list, element),
  );
}

/** From a little before the first of the `words`, so that one line shows it. */
function around(text, words = "") {
  const at = text.toLowerCase().indexOf(words.toLowerCase().split(/\s+/)[0]);
  return at > 36 ? `…${text.slice(at - 20)}` : text;
}

/** The conversation that the address names. Gives its element, and the function to call when that changes. */
function reader(page, tell) {
  const element = h("section.card.reader", { "aria-label": "Conversation" });
  /** `before` is where the turns on show end, or null at the latest. `pages` is how many are loaded. */
  let view;

  const pageOf = (channel, before) =>
    get("colony/conversations/turns", { channel, before }).catch((error) => {
      if (error.status === 404) return { turns: [] };
      throw error;
    });
  const load = async () => {
    const mine = view;
    if (!mine?.channel) return;
    let { turns, next } = await pageOf(mine.channel, mine.before);
    if (!mine.drawn && next && mine.turn < turns[0].id) ({ turns, next } = await pageOf(mine.channel, (mine.before = mine.turn + 1)));
    for (let loaded = 1; next && loaded < mine.pages; loaded += 1) {
      const earlier = await pageOf(mine.channel, next);
      [turns, next] = [[...earlier.turns, ...turns], earlier.next];
    }
    if (mine !== view) return;
    draw(mine.channel, mine.turn, mine.before, turns, next);
    if (!mine.drawn) (element.querySelector("[aria-current]") ?? element.querySelector(".exchange:last-of-type"))?.scrollIntoView({ block: "nearest" });
    mine.drawn = true;
  };
  const refresh = page.keep(load, { every: 5 });
  const change = (changes) => () => Object.assign(view, changes(view)) && refresh();

  const cancel = async () => {
    const { cancelled, busy } = await post("colony/conversations/cancel", { channel: view.channel });
    const still = busy.length > 0 && ` Still at work: ${busy.join(", ")}.`;
    tell(notice(still ? "warn" : "", cancelled ? `Cancelled ${count(cancelled, "message")}.` : "Nothing was running.", still));
    refresh();
  };
  const erase = async () => {
    if (!confirm(`Erase ${view.channel} for good? All traffic waits while the database is rewritten.`)) return;
    const { remains } = await post("colony/conversations/erase", { channel: view.channel });
    tell(notice("good", "It is erased. What may remain:", remains.map((what) => h("small", what))));
    refresh();
  };

  const draw = whenChanged((channel, chosen, before, turns, next) => {
    const distinct = (key) => [...new Set(turns.map((turn) => turn[key]).filter(Boolean))];
    const spent = turns.reduce((sum, turn) => sum + turn.cost, 0);
    const about = [
      distinct("user_id").map((user_id) => [link("conversations", { user_id }, user_id), " · "]),
      distinct("agent").map((path) => [place(path), " · "]),
      next || before ? `${number(turns.length)} turns shown` : count(turns.length, "turn"),
      spent > 0 && ` · ${cost(spent)}`,
    ];
    const close = iconButton("close", "Close", () => element.dispatchEvent(new Event("close")));
    morph(
      element,
      h("header", h("h2", channel, turns.length > 0 && h("small", about)), turns.length > 0 && [button("Stop its work", cancel), button("Erase", erase)], close),
      h(
        "div.thread",
        { "data-key": `thread ${channel}`, tabindex: 0 },
        next && button("Earlier turns", change(({ pages }) => ({ pages: pages + 1 }))),
        turns.map((turn) => showTurn(turn, { words: page.query.text, chosen: turn.id === chosen })),
        !turns.length && empty("Nothing is stored of this conversation."),
        before && button("Latest turns", change(() => ({ before: null, turn: undefined, pages: 1, drawn: false }))),
      ),
    );
  });

  const open = () => {
    const { channel, turn } = page.query;
    view = { channel, turn: Number(turn) || undefined, before: null, pages: 1 };
    element.hidden = !channel;
    refresh();
  };
  open();
  return [element, open];
}
