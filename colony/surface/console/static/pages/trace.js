// A trace as a waterfall. Without an id, the latest traces.

import { get, parse } from "../api.js";
import { fill, h, morph, set, whenChanged } from "../dom.js";
import { cost, count, duration, gist, headersOf, lastWords, millisecond, number, plain } from "../format.js";
import { showLetter } from "../letters.js";
import { lastReply } from "../sending.js";
import { spansOf } from "../spans.js";
import { badge, button, empty, facts, filters, heading, link, linkButton, logPages, route, stat, table, time, traceLink, typeMark } from "../widgets.js";
import { showMessage } from "./message.js";
import { asked, lane, SEARCH } from "./messages.js";

const DEEPEST = 10;
const PAGE = 1000;
const SHORT_ID = /^[0-9a-f]{8,12}$/i;

export default function trace(page) {
  if (SHORT_ID.test(page.query.trace_id)) page.remember({ text: page.query.trace_id, trace_id: null });
  const { trace_id: id } = page.query;
  if (!id) return latest(page);
  let limit = Number(page.query.limit) || PAGE;
  const [report, gists] = [h("div.stack"), h("section.card.padded.gists")];
  const [totals, list, detail] = [h("div.stats"), h("section.card.waterfall"), h("aside.card.padded.stack.detail")];
  const onchange = ({ target }) => list.classList.toggle("with-hives", target.checked);
  const hives = h("label.line.muted", h("input", { type: "checkbox", onchange }), "Show hives");
  page.show(
    heading("Trace", id, hives, linkButton("graph", { trace_id: id }, "Show on the graph")),
    totals,
    gists,
    report,
    h("div.master", list, detail),
  );

  const redriven = (outcome) => {
    fill(report, outcome.report).scrollIntoView({ block: "nearest" });
    refresh();
  };
  const showMore = () => {
    page.remember({ limit: (limit += PAGE) });
    return refresh();
  };
  let chosen;
  const choose = (span) => {
    for (const line of list.querySelectorAll("button.span")) set(line, { "aria-current": line.dataset.key === span.id && "true" });
    if (span.id === chosen) return;
    chosen = span.id;
    if (span.letter) return fill(detail, showLetter(span.letter, redriven));
    const spent = { Took: span.end > span.start && duration(span.end - span.start), Cost: span.cost > 0 && cost(span.cost) };
    fill(detail, showMessage(span.row, spent));
  };
  const draw = whenChanged((rows, letters, usage, total, types) => {
    const spans = spansOf(rows, letters);
    detail.hidden = !spans.length;
    if (!spans.length) return fill(list, empty("The log has no such trace."));
    const start = Math.min(...spans.map((span) => span.start));
    const length = Math.max(...spans.map((span) => span.end)) - start;
    fill(
      totals,
      stat("Duration", duration(Math.max(length, rows.length && lengthOf(rows[0], total))), { note: time(start / 1000) }),
      stat("Messages", number(total.messages), { note: count(total.dead_letters, "dead letter") }),
      stat("Tokens", number(usage.tokens_prompt + usage.tokens_completion), {
        note: `${number(usage.tokens_prompt)} in · ${number(usage.tokens_completion)} out`,
      }),
      stat("Cost", cost(usage.cost), { note: count(usage.calls, "model call") }),
    );
    const typeOf = new Map(types);
    const line = (span) => waterfallLine(span, typeOf, (at) => (100 * (at - start)) / (length || 1), choose);
    const axis = h("span.axis", [0, 0.5, 1].map((part) => h("span", duration(length * part))));
    const head = h("div.span.head", h("span", "Arrival at"), axis, h("span.number", "Time"), h("span.number", "Cost"));
    const all = total.messages + total.dead_letters;
    const rest = spans.length < all && h("p.empty", `${number(spans.length)} of ${number(all)} are shown. `, button("Show more", showMore));
    fill(gists, rows.length === total.messages && exchange(rows));
    morph(list, head, spans.map(line), rest);
    choose(spans.find((span) => span.id === chosen) ?? spans[0]);
  });
  const refresh = page.keep(async () => {
    const [{ trace: rows, usage, total }, { dead_letters: letters }, { graph }] = await Promise.all([
      upTo(limit, "colony/trace", "trace", { trace_id: id }),
      upTo(limit, "colony/dead_letters", "dead_letters", { trace_id: id, since: 0 }),
      get("colony/graph"),
    ]);
    const types = [...graph.nodes, ...graph.hives].map((node) => [node.path, node.cell_type ?? "hive"]);
    draw(rows, letters, usage, total, types);
  });
  page.on("gap", refresh);
  for (const name of ["message", "dead_letter"]) page.on(name, (event) => event.trace_id === id.toLowerCase() && refresh());
}

function waterfallLine(span, typeOf, percent, choose) {
  const { row, letter } = span;
  const passing = typeOf.get(row?.to_path) === "hive" && row.parent_message_id && span.children.some((child) => child.row);
  const mark = typeMark(typeOf.get(row?.to_path));
  const name = row
    ? h("span.line", mark, shortening(row.to_path), lane(span.hop) || (span.returns && h("small", "reply")))
    : h("span.line", badge("dead", "bad"), h("code", letter.error_code));
  const bar = h(`i.${letter || span.hop.error_code != null ? "red" : mark.classList[1]}`);
  name.style.paddingLeft = `${Math.min(span.depth, DEEPEST) * 14}px`;
  Object.assign(bar.style, { left: `${percent(span.start)}%`, width: `${percent(span.end) - percent(span.start)}%` });
  return h(
    passing ? "button.span.passing" : "button.span",
    { "data-key": span.id, onclick: () => choose(span) },
    name,
    h("span.track", bar),
    h("span.number", span.end > span.start && duration(span.end - span.start)),
    h("span.number", { title: span.tokens > 0 && count(span.tokens, "token") }, span.cost > 0 && cost(span.cost)),
  );
}

/** Where room is short, the hives give way and the name stays. */
function shortening(path) {
  const cut = path.lastIndexOf("/");
  return h("code.path", { title: path }, h("span.muted", path.slice(0, cut)), h("span", path.slice(cut)));
}

function latest(page) {
  const list = h("div.stack");
  const columns = {
    Time: ({ first }) => time(first.created_at),
    Began: ({ first }) => h("div.gist", link("trace", { trace_id: first.trace_id }, gist(first) || "(no text)")),
    Route: ({ first }) => route(first.from_path, first.to_path),
    Trouble: ({ errors, dead_letters: dead }) =>
      h("span.line", errors > 0 && badge(count(errors, "error"), "bad"), dead > 0 && badge(`${number(dead)} dead`, "bad")),
    "#Messages": ({ messages }) => number(messages),
    "#Took": (one) => duration(lengthOf(one.first, one)),
    Trace: ({ first }) => traceLink(first.trace_id),
  };
  const refresh = page.keep(async () => {
    const { traces, next } = await get("colony/traces", asked(page.query));
    const searched = Object.keys(SEARCH).some((name) => page.query[name]);
    const nothing = searched ? "No trace matches." : "No message has been sent yet.";
    fill(list, h("section.card", table(columns, traces, nothing)), logPages(page, "trace", next, traces.length > 0 && count(traces.length, "trace")));
  });
  page.show(heading("Traces", "All that came of one message, newest first.", button("Refresh", refresh)), filters(page, SEARCH), list);
}

const lengthOf = (first, total) => Math.max(0, millisecond(total.last_id, total.last_at) - millisecond(first.id, first.created_at));

/** Up to `most` rows of a list in a trace, and the first page's other members. */
async function upTo(most, path, key, query) {
  const first = await get(path, { ...query, limit: Math.min(most, PAGE), total: true });
  const [rows, total] = [first[key], Math.min(most, first.total.messages ?? first.total)];
  for (let more = rows; more.length && rows.length < total; rows.push(...more)) {
    more = (await get(path, { ...query, limit: Math.min(total - rows.length, PAGE), offset: rows.length }))[key];
  }
  return first;
}

/** What was asked and what was answered, which would otherwise lie somewhere among the rows. */
function exchange(rows) {
  const reply = lastReply(rows);
  const code = reply && headersOf(reply).hop.error_code;
  const words = (row) => (row.body_kind === "blob" ? gist(row) : lastWords(parse(row.body_payload)));
  const answer = reply && [code && [badge(plain(code), "bad"), " "], words(reply)];
  return reply && facts({ Asked: words(rows[0]), Answered: h("span", answer) });
}
