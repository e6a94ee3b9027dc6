// The library, and with `name` one template: its params, lanes and an example.

import { get, may } from "../api.js";
import { prose } from "../change/fields.js";
import { lanes, matching, newest, purpose, reference, typeOf } from "../change/library.js";
import { fill, h, set, whenChanged } from "../dom.js";
import { count, plain } from "../format.js";
import { badge, card, disclosure, empty, heading, json, link, linkButton, needs, place, typeMark } from "../widgets.js";

const LONGEST_INLINE = 60;

export default function templates(page) {
  const [list, top] = [h("div.tiles"), h("div")];
  const { name, version, q, type } = page.query;
  const filter = h("input", { type: "search", value: q ?? name ?? type, placeholder: "Name, type or purpose", "aria-label": "Find a template" });
  let all = [];
  const drawList = () => {
    const found = matching(newest(all), filter.value);
    fill(list, found.length ? found.map(tile) : empty("No template matches."));
  };
  filter.addEventListener("input", () => {
    page.remember({ q: filter.value, name: null, type: null });
    drawList();
  });
  const showList = whenChanged((found) => {
    all = found;
    if (!filter.isConnected) fill(top, h("div.stack", heading("Templates", "Cells and hives that are ready to add."), h("div.filters", filter), list));
    drawList();
  });
  const showOne = whenChanged((...data) => fill(top, detail(...data)));
  const load = async () => {
    const versions = page.query.name ? (await get("colony/templates", { name, limit: 1000 })).templates : [];
    if (!versions.length) return showList((await get("colony/templates", { limit: 1000 })).templates);
    const chosen = versions.find((one) => one.version === version) ?? versions.at(-1);
    const { template } = await get("colony/template", { name: reference(chosen) });
    const kinds = [...new Set(template.nodes.map((node) => node.type))].filter((kind) => kind !== "hive");
    const types = await Promise.all(kinds.map((kind) => typeOf(kind).then(({ params }) => [kind, params.properties], () => [kind, {}])));
    showOne(chosen, versions, template, Object.fromEntries(types));
  };
  page.show(top);
  page.keep(load, { on: ["mutation"] });
}

function tile(one) {
  const title = h("span.line", typeMark(one.cell_type), h("b", one.name), h("small", one.version), one.origin !== "shipped" && badge(one.origin));
  return set(link("templates", { name: one.name }, title, h("span.muted", purpose(one))), { class: "card" });
}

function detail(chosen, versions, template, types) {
  const adding = may("POST /colony/plan")
    ? set(link("rewire", { template: template.reference }, "Add to the draft"), { class: "button primary" })
    : needs("POST /colony/plan", "Adding one");
  const others = versions.filter((one) => one !== chosen).map(({ name, version }) => linkButton("templates", { name, version }, version));
  const padded = (title, ...content) => card(title, h("div.padded.stack", content));
  const need = ({ kind, name, because, required }) => [h("dt", h("code", kind === "ctx" ? `ctx.${name}` : `\${${name}}`)), h("dd", because, !required && " Optional.")];
  const cells = template.nodes.filter((node) => node.type !== "hive");
  const folded = (node) => disclosure([h("code", node.path), ` ${node.type}, ${count(Object.keys(node.params).length, "param")}`], params(node, types[node.type]));
  const laned = template.accepts.length + template.emits.length > 0;
  return h(
    "div.stack",
    heading(template.reference, purpose(template), linkButton("templates", {}, "All templates"), others, adding),
    h(
      "div.columns.top",
      h(
        "div.stack",
        template.requires.length > 0 && padded("Requires", h("dl", template.requires.map(need))),
        padded("Params", template.nodes.length === 1 ? cells.map((node) => params(node, types[node.type])) : h("div", cells.map(folded))),
        padded("Example", h("p.muted", "A mutation that adds it, for ", h("code", "colony apply"), "."), json(template.example)),
        padded("Used by", chosen.used_by.length ? h("div.actions", chosen.used_by.map(place)) : h("p.muted", "No cell yet.")),
      ),
      laned && padded("Lanes, by hop.route", lanes(template)),
    ),
  );
}

function params(node, schemas = {}) {
  const row = ([name, value]) => {
    const text = plain(value) || '""';
    const whole = () => (typeof value === "string" ? h("pre", value) : json(value));
    const shown = text.length > LONGEST_INLINE ? disclosure(`${text.slice(0, 40).split("\n")[0]}…`, whole()) : h("code", text);
    const about = node.settings[name]?.description ?? schemas[name]?.description;
    return [h("dt", h("code", name)), h("dd", shown, node.required.includes(name) && [" ", badge("you set it", "warn")], about && h("p", h("small", prose(about))))];
  };
  const rows = Object.entries(node.params).map(row);
  return rows.length ? h("dl", rows) : h("p.muted", "None.");
}
