// The parts that pages are made of.

import { may, search, session } from "./api.js";
import { go, h, set } from "./dom.js";
import { duration, moment, plain } from "./format.js";
import { icon, look } from "./icons.js";

const TOAST_MS = 6000;
const LONGEST_COLOURED = 100_000;
const TONES = new Map([
  ...["active", "committed", "success"].map((word) => [word, "good"]),
  ...["paused", "held"].map((word) => [word, "warn"]),
  ...["failed", "failing", "rejected", "failure"].map((word) => [word, "bad"]),
]);

export const link = (page, query, ...text) => h("a", { href: `./${page}${search(query)}` }, text);
export const linkButton = (...target) => set(link(...target), { class: "button" });
export const badge = (text, tone = TONES.get(text)) => h(`span.badge.${tone ?? ""}`, [text]);
export const notice = (tone, ...text) => h(`div.notice.${tone}`, { role: "alert" }, text);
export const empty = (text) => h("p.empty", text);
export const card = (title, ...rest) => h("section.card", h("h2", title), rest);
export const section = (title, ...rest) => h("section", h("h3", title), rest);

export const heading = (title, about, ...actions) =>
  h("header.heading", h("div", h("h1", title), h("p.muted", about)), h("div.actions", actions));

export const time = (seconds) =>
  h("time", { title: new Date(seconds * 1000).toString() }, moment(seconds));

/** A path, linked to its place on the graph. */
export const place = (path) =>
  path.startsWith("/") ? link("graph", { select: path }, h("code", path)) : h("code.muted", path);

export const route = (from, to) => h("span.route", place(from), h("span.muted", " → "), place(to));

// The end of an id is the part that differs.
export const traceLink = (id) => link("trace", { trace_id: id }, h("code", id.slice(-8)));
export const messageLink = (id) => link("message", { id }, h("code", id.slice(-8)));

export const typeMark = (type) => h(`span.type.${look(type).colour}`, icon(look(type).name));

export const stat = (label, value, { tone = "", href, note } = {}) =>
  h(`${href ? "a" : "div"}.card.stat.${tone}`, { href }, h("span", label), h("b", value), h("small", note));

/** It is disabled while `act` runs, and a failure is shown. `act` is given the button. */
export function button(label, act, kind = "") {
  const onclick = async (event) => {
    // After the first click of two, Undo or the next Approve may stand in this place.
    if (event.detail > 1 && kind !== "square") return;
    const element = event.currentTarget;
    const focused = document.activeElement === element;
    element.disabled = element.working = true;
    try {
      await act(element);
    } catch (error) {
      toast("bad", error.message);
    }
    element.disabled = element.working = false;
    if (focused && document.activeElement === document.body) element.focus();
  };
  return h(`button.${kind}`, { type: "button", onclick }, label);
}

/** Says which role `route` takes, as in "Pausing takes the role operator." Null if the caller has it. */
export const needs = (route, doing) =>
  may(route) ? null : h("small.needs", icon("lock"), `${doing} takes the role ${session.caller.needs[route]}.`);

export const iconButton = (name, label, act) =>
  set(button(icon(name), act, "square"), { "aria-label": label, title: label });

export function toast(tone, ...text) {
  const element = h("div.toast", notice(tone, text));
  document.querySelector(".toast")?.remove();
  document.body.append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

/** `columns` maps each title to a function of the row. "#Title" is a column of numbers. */
export function table(columns, rows, nothing, attributes = () => ({})) {
  if (!rows.length) return empty(nothing);
  const entries = Object.entries(columns);
  const kind = (title) => (title.startsWith("#") ? "number" : "");
  const head = entries.map(([title]) => h(`th.${kind(title)}`, title.replace("#", "")));
  const cells = (row) => entries.map(([title, show]) => h(`td.${kind(title)}`, [show(row)]));
  const body = rows.map((row) => h("tr", attributes(row), cells(row)));
  return h("div.table", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Names and values. One without a value is left out. */
export const facts = (pairs) =>
  h(
    "dl",
    Object.entries(pairs)
      .filter(([, value]) => value || value === 0)
      .map(([name, value]) => [h("dt", name), h("dd", [value])]),
  );

export function json(value) {
  const text = JSON.stringify(value, null, 2);
  if (text.length > LONGEST_COLOURED) return h("pre", text);
  const parts = text.split(/("(?:[^"\\]|\\.)*":?)/);
  const coloured = (part, n) => (n % 2 ? h(part.endsWith(":") ? "span.key" : "span.text", part) : part);
  return h("pre", parts.map(coloured));
}

export const disclosure = (title, ...content) => h("details", h("summary", title), content);

/** The headers and the body of a message. Turns read as a conversation. */
export function contents({ hop, context }, body) {
  const pairs = (values) => {
    const rows = Object.entries(values).map(([k, v]) => [h("dt", k), h("dd", plain(v) || '""')]);
    return rows.length ? h("dl.headers", rows) : h("p.muted", "Empty");
  };
  const turns = Array.isArray(body?.messages) ? body.messages : [];
  const turn = (one) =>
    h("div.turn", h("small", `${plain(one?.origin)} · ${plain(one?.type)}`), plain(one?.text ?? one));
  const whole = () => (turns.length ? disclosure("As JSON", json(body)) : json(body));
  return [
    section("Hop", pairs(hop)),
    body !== undefined && section("Body", turns.map(turn), whole()),
    section("Context", pairs(context)),
  ];
}

/** An edge with its condition and what it changes. */
export const edgeItem = (edge, ...more) =>
  h(
    "li.edge",
    h("div.line", route(edge.from, edge.to), edge.call && badge("call", "violet"), edge.default && badge("default"), more),
    edge.lane && h("small", `lane ${edge.lane}`),
    edge.delay_ms && h("small", `after ${duration(edge.delay_ms)}`),
    edge.condition && h("code.condition", edge.condition),
    edge.modifier && disclosure("Modifier", json(edge.modifier)),
  );

/** Two fields for `filters`. The address holds Unix seconds, and the form shows local days. */
export const DAYS = { since: { label: "From", clock: "T00:00:00" }, until: { label: "To", clock: "T23:59:59" } };

// These name a place in the results, which other filters would not have.
const PLACE_IN_LIST = { before_id: null, before_created_at: null, before: null, offset: null, id: null };

/**
 * A form that puts its fields into the address. A field is its label, or has a `label` and either
 * `options` or the attributes of an input. Those in `rare` are folded away until they are used.
 * Other parameters stay, but for those in `dropped`.
 */
export function filters(page, usual, { rare = {}, dropped = {} } = {}) {
  const fields = { ...usual, ...rare };
  const here = (query) => location.pathname + search({ ...page.query, ...PLACE_IN_LIST, ...dropped, ...query });
  const read = ([name, value]) => [name, value && fields[name].clock ? new Date(value + fields[name].clock) / 1000 : value.trim()];
  const onsubmit = (event) => {
    event.preventDefault();
    const focused = document.activeElement.name;
    go(here(Object.fromEntries([...new FormData(event.target)].map(read))));
    (document.querySelector("form.filters")?.elements[focused] ?? document.querySelector("form.filters button"))?.focus();
  };
  const field = ([name, spec]) => {
    const { label, clock, options, ...attributes } = spec.label ? spec : { label: spec };
    const value = page.query[name] ?? "";
    if (clock) return h("label", label, h("input", { name, type: "date", value: value && new Date(value * 1000).toLocaleDateString("sv") }));
    if (!options) return h("input", { name, value, placeholder: label, "aria-label": label, ...attributes });
    const choices = Object.entries({ ...options, [value]: options[value] ?? value });
    return h("select", { name, "aria-label": label }, choices.map(([key, text]) => h("option", { value: key, selected: key === value }, text)));
  };
  const cleared = Object.fromEntries(Object.keys(fields).map((name) => [name, null]));
  const used = (some) => Object.keys(some).some((name) => page.query[name]);
  const clear = used(fields) && h("a", { href: here(cleared) }, "Clear");
  const folded = Object.entries(rare).map(field);
  const more = folded.length > 0 && h("details", { open: used(rare) }, h("summary", "More filters"), h("div.filters", folded));
  return h("form.filters", { onsubmit }, Object.entries(usual).map(field), h("button", "Show"), clear, more);
}

/** Links from one page of the log to the next, and back to the first. */
export function logPages(page, name, next, shown) {
  const at = (row) => ({ ...page.query, before_created_at: row?.created_at, before_id: row?.id });
  const later = page.query.before_id;
  const extent = shown && h("span.muted", shown, next || later ? " on this page" : " in all");
  return h("div.actions", later && linkButton(name, at(null), "Newest"), next && linkButton(name, at(next), "Older"), extent);
}

/** Says that a list is cut short, and offers the rest. */
export function more(page, shown, limit) {
  if (shown < limit) return null;
  const all = link(location.pathname.split("/").pop(), { ...page.query, limit: 1000 }, "Show more");
  return h("p.empty", `Only ${shown} are shown. `, limit < 1000 && all);
}
