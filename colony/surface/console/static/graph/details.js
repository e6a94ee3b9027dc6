// What the panel says about one cell: how it is doing, and what it is made of.

import { h } from "../dom.js";
import { cost, count, duration, number, plain } from "../format.js";
import { badge, facts, json, link, needs, place, section, time } from "../widgets.js";

const PROMPTS = ["instructions", "system_prompt"];

const fold = (title, note, open, ...content) =>
  h("details.fold", { open, "data-key": `fold ${title}` }, h("summary", h("b", title), h("small", note)), content);

export function showActivity(activity) {
  if (!activity.messages && !activity.errors) return h("small", "It has had no message lately.");
  const figure = (label, value, title, tone = "") => h(`div.${tone}`, { title }, h("b", value), h("small", label));
  const waited = (ms) => (ms == null ? "–" : duration(ms || 0.1));
  const error = ({ error_code: code, text, trace_id, created_at: at, dead_letter: id }) =>
    h(
      "li.edge",
      h("div.line", badge(code, "bad"), h("small", time(at), " ", id ? link("dead_letters", { id }, "Dead letter") : link("trace", { trace_id }, "Trace"))),
      text && h("code.condition", text),
    );
  return [
    section(
      ["Since ", time(activity.since ?? activity.recent_errors.at(-1).created_at)],
      h(
        "div.figures",
        figure("messages", number(activity.messages)),
        figure("errors", number(activity.errors), null, activity.errors ? "bad" : ""),
        figure("cost", cost(activity.cost)),
        figure("median", waited(activity.median_ms), "From arrival to answer"),
        figure("95% within", waited(activity.p95_ms), "From arrival to answer"),
      ),
    ),
    activity.errors > 0 && fold("Recent errors", "", true, h("ul", activity.recent_errors.map(error))),
  ];
}

export function showConfig(config) {
  if (!config) return needs("GET /colony/cell/config", "Seeing params, prompt and code");
  const lines = (text) => count(text.trimEnd().split("\n").length, "line");
  const entries = Object.entries({ ...config.params, ...config.policies });
  const isPrompt = ([name, value]) => PROMPTS.includes(name) && typeof value === "string";
  const value = (one) => (one && typeof one === "object" && plain(one).length > 40 ? json(one) : h("code", plain(one) || '""'));
  const params = entries.filter((entry) => !isPrompt(entry)).map(([name, one]) => [name, value(one)]);
  return [
    entries.filter(isPrompt).map(([, text]) => fold("Prompt", lines(text), true, h("p.turn", { tabindex: 0 }, text))),
    fold("Params", "", true, params.length ? facts(Object.fromEntries(params)) : h("small", "All have their defaults.")),
    Object.entries(config.code).map(([name, text]) => fold("Code", `${name} · ${lines(text)}`, false, h("pre.source", { tabindex: 0 }, text))),
  ];
}

const tool = (one) =>
  h(
    "details.tool",
    h("summary", h("code", one.name), " ", one.read_only && badge("read-only")),
    h("p", one.description),
    json(one.parameters),
  );

const offered = ({ model, embeddings, passes, known, tools }) => [
  model && h("p", "A model"),
  embeddings && h("p", "Embeddings"),
  passes && h("p", "All that its own call edges lead to"),
  !known && h("small", "Its tools are known once it has started."),
  tools.map(tool),
];

const hasOffers = (node) => node?.offers && offered(node.offers).flat().some(Boolean);

/** What a node offers, and what its call edges lead to. */
export function showOffers(node, { edges, items }) {
  const called = new Set(edges.filter((edge) => edge.call && edge.from === node.path).map((edge) => items.get(edge.to).node));
  const providers = [...called].filter(hasOffers);
  const tools = (nodes) => {
    const all = nodes.flatMap(({ offers }) => offers.tools).length;
    return all > 0 && count(all, "tool");
  };
  return [
    hasOffers(node) && fold("Offers", tools([node]), true, offered(node.offers)),
    providers.length > 0 &&
      fold("Can use", tools(providers), true, h("dl", providers.map((one) => [h("dt", place(one.path)), h("dd", offered(one.offers))]))),
  ];
}
