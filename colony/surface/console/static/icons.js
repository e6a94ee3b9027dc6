// Line icons on a grid of 16, and the icon and colour of each cell type.

import { svg } from "./dom.js";

const PATHS = {
  overview: "M2.5 2.5h4v6h-4zM9.5 2.5h4v3h-4zM9.5 8.5h4v5h-4zM2.5 11.5h4v2h-4z",
  graph: "M1.5 6h4v4h-4zM10.5 2h4v4h-4zM10.5 10h4v4h-4zM5.5 8C8.5 8 7.5 4 10.5 4M5.5 8c3 0 2 4 5 4",
  hive: "M8 1.7l5.5 3.15v6.3L8 14.3l-5.5-3.15v-6.3z",
  trace: "M2 3.5h6M5 8h7M9 12.5h5",
  message: "M2 3.5h12v9H2zM2 4.5l6 4.5 6-4.5",
  chat: "M2.5 3h11v8h-6l-3 2.7V11h-2z",
  agent: "M3 5.5h10v7.5H3zM8 5.5V2.8M6 8.5v1.3M10 8.5v1.3M1.2 8.5v1.5M14.8 8.5v1.5",
  book: "M8 4.2C6.5 3 4.5 2.7 2 3v9.3c2.5-.3 4.5 0 6 1.2 1.5-1.2 3.5-1.5 6-1.2V3c-2.5-.3-4.5 0-6 1.2v9.3",
  send: "M8 13V3M3.8 7.2L8 3l4.2 4.2",
  dead: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  edit: "M2.5 13.5l.8-3.3 7.7-7.7 2.5 2.5-7.7 7.7zM9.5 4l2.5 2.5",
  history: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 4.8V8l2.2 1.5",
  gate: "M8 1.8l5.3 2v4c0 3-2.1 5.2-5.3 6.4C4.8 13 2.7 10.8 2.7 7.8v-4zM5.8 8l1.6 1.6 2.9-3.2",
  template: "M8 2l6 3.2-6 3.2-6-3.2zM2 8.2l6 3.2 6-3.2M2 11l6 3.2 6-3.2",
  spark: "M8 1.5c.6 4 2.5 5.9 6.5 6.5-4 .6-5.9 2.5-6.5 6.5C7.4 10.5 5.5 8.6 1.5 8c4-.6 5.9-2.5 6.5-6.5",
  code: "M5.5 4L1.8 8l3.7 4M10.5 4l3.7 4-3.7 4",
  store: "M3 4c0-2.7 10-2.7 10 0S3 6.7 3 4v8c0 2.7 10 2.7 10 0V4M3 8c0 2.7 10 2.7 10 0",
  shell: "M2.5 4l4 4-4 4M8.5 12.5h5",
  file: "M3.5 1.8h5.5l3.5 3.5v9h-9zM9 1.8v3.5h3.5",
  globe: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2c-3.5 3-3.5 9 0 12 3.5-3 3.5-9 0-12M2 8h12",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.4 10.4L14 14",
  plug: "M6 1.8V5M10 1.8V5M4 5h8v2.5a4 4 0 0 1-8 0zM8 11.5v3",
  lock: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7",
  voice: "M2.5 7v2M5.2 4.5v7M8 2v12M10.8 5.5v5M13.5 7v2",
  dot: "M8 4.5a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  chart: "M2 2v12h12M4.5 10.5l3-4 2.5 2 3.5-4.5",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
};

const TYPES = new Map([
  ["agent", ["agent", "violet"]],
  ["python", ["code", "blue"]],
  ["knowledge", ["book", "ochre"]],
  ["chat", ["chat", "pink"]],
  ["webhook", ["plug", "pink"]],
  ["llm", ["spark", "violet"]],
  ["harness", ["shell", "violet"]],
  ["code", ["code", "blue"]],
  ["store", ["store", "ochre"]],
  ["vault", ["lock", "ochre"]],
  ["bash", ["shell", "teal"]],
  ["file", ["file", "teal"]],
  ["edit", ["edit", "teal"]],
  ["mcp", ["plug", "teal"]],
  ["web_fetch", ["globe", "teal"]],
  ["web_search", ["search", "teal"]],
  ["proxy", ["message", "pink"]],
  ["timer", ["history", "pink"]],
  ["voice", ["voice", "pink"]],
  ["web", ["globe", "pink"]],
  ["subcolony", ["graph", "pink"]],
  ["hive", ["hive", "slate"]],
]);

export function look(type) {
  const [name, colour] = TYPES.get(type) ?? ["dot", "slate"];
  return { path: PATHS[name], name, colour };
}

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
