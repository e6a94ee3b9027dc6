// Numbers, times and bodies as people read them.

import { parse } from "./api.js";

const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };

export const number = (value) => Number(value).toLocaleString("en-US");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

export const cost = (value) =>
  `$${Number(value).toLocaleString("en-US", {
    minimumFractionDigits: 2,
    maximumFractionDigits: value < 1 ? 6 : 2,
  })}`;

export function duration(ms) {
  if (ms < 0.5) return ms ? "<1 ms" : "0 ms";
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120_000) return `${+(ms / 1000).toFixed(2)} s`;
  return ms < 7_200_000 ? `${+(ms / 60_000).toFixed(1)} min` : `${+(ms / 3_600_000).toFixed(1)} h`;
}

/** The time of day, with the date unless it is today. */
export function moment(seconds) {
  const date = new Date(seconds * 1000);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(undefined, today ? CLOCK : { month: "short", day: "numeric", ...CLOCK });
}

/** The log keeps whole seconds, but a version 7 id begins with its millisecond. */
export const millisecond = (id, seconds) =>
  id?.[14] === "7" ? parseInt(id.slice(0, 8) + id.slice(9, 13), 16) : seconds * 1000;

export const headersOf = (row) => ({ hop: {}, context: {}, ...parse(row.headers_json) });

/** Any JSON value as text. A `hop` may hold anything under any key. */
export const plain = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** One line that says what a logged message carries. */
export function gist(row) {
  if (row.body_kind === "blob") return "(a large body, kept as a blob)";
  const body = parse(row.body_payload);
  const turn = Array.isArray(body?.messages) ? body.messages.at(-1) : null;
  if (row.body_payload === '{"messages":[]}') return "(empty)";
  return clip(typeof turn?.text === "string" ? turn.text : row.body_payload, 200);
}

/** The text with which a body ends, or what its error says. */
export function lastWords(body) {
  const error = body?.meta?.error;
  const said = Array.isArray(body?.messages) ? body.messages.at(-1)?.text : null;
  return [said, error?.detail, error].find((text) => text && typeof text === "string") ?? "";
}

/** The one word for how a cell or hive is. */
export function stateOf(node) {
  if (node.failed) return "failed";
  if (node.active === false) return "inactive";
  if (node.paused) return "paused";
  return node.failing ? "failing" : "active";
}
