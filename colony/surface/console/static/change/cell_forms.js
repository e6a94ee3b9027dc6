// The forms for a standing cell and for a new one, and the list to pick a new one from.

import { get, may } from "../api.js";
import { fill, h } from "../dom.js";
import { plain } from "../format.js";
import { button, disclosure, empty, link, needs, notice, section, typeMark } from "../widgets.js";
import { absolute, assign, relative } from "./draft.js";
import { celCheck, field, paramField, paramFields, prose } from "./fields.js";
import { lanes, matching, newest, purpose, reference, typeOf } from "./library.js";

const LONGEST_CODE = 200_000; // The colony cuts it off there.
const POLICIES = {
  approve: "CEL, or `true`. A message for which it holds waits for a person.",
  order_by: "CEL. Messages with the same value are handled in order.",
};

export async function cellForm(draft, { path, type: typeName }) {
  if (typeName === "hive") return h("p.muted", "A hive has no params of its own. Select a cell in it.");
  if (!may("GET /colony/cell/config")) return needs("GET /colony/cell/config", "Editing params");
  const [config, type] = await Promise.all([get("colony/cell/config", { path }), typeOf(typeName)]);
  const { params: drafted = {}, cell = {} } = draft.retuned(path);
  const base = { ...config.params };
  const retune = (name, value) => draft.retune(path, "params", name, value);

  // A retune cannot write a file, so the edited text of a module takes the file's place.
  let module = null;
  for (const [name, text] of Object.entries(config.code)) {
    if (text.length >= LONGEST_CODE) return notice("warn", `${name} is too long to edit here.`);
    if (name in type.params.properties) base[name] = text;
    else module = { name, text: text.replaceAll("${", () => "$${") };
  }
  const moduleField = ({ name, text }) => {
    const schema = { type: "string", description: `The text of \`${name}\`. Once edited, it stands in the config and the file is no longer read.` };
    return paramField({ name: "source", schema, base: text, value: drafted.source, code: true }, (value) => {
      retune("source", value);
      retune("file", value === undefined ? undefined : null);
    });
  };
  const others = ({ source, file, ...rest }) => rest;
  const shown = module ? { ...type, params: { properties: others(type.params.properties) } } : type;
  const params = paramFields({ type: shown, base: module ? others(base) : base, drafted: module ? others(drafted) : drafted }, retune);

  const policy = ([name, help]) => {
    const [line, check] = celCheck();
    const standing = plain(config.policies[name] ?? "");
    const take = ({ value }) => {
      check(value);
      const next = name === "approve" && value === "true" ? true : value || null;
      draft.retune(path, "cell", name, value === standing ? undefined : next);
    };
    const value = name in cell ? plain(cell[name] ?? "") : standing;
    return field(h("code", name), h("input.cel", { value }), take, help, line);
  };
  return [module && moduleField(module), params, disclosure("Approval and order", h("div.stack", Object.entries(POLICIES).map(policy)))];
}

/** For the entry of `add_nodes` at `index`. `standing` has the paths that are taken. */
export async function newCellForm(draft, index, standing) {
  const entry = draft.entries("add_nodes")[index];
  const override = (keys, value) => draft.edit((list) => assign(list("add_nodes")[index], ["override_params", ...keys], value));
  const rename = ({ value }) => {
    const others = draft.entries("add_nodes").filter((_, n) => n !== index);
    if (absolute(value) === "/") throw new Error("It needs a name.");
    if ([...standing, ...others.map(({ name }) => absolute(name))].includes(absolute(value))) throw new Error("This name is taken.");
    draft.rename(index, relative(absolute(value)).slice(2));
  };
  const name = field("Name", h("input", { value: entry.name }), rename, "Write `team/name` to put it in a hive.");
  const drafted = entry.override_params ?? {};
  if (!entry.template) {
    const type = await typeOf(entry.type ?? entry.adopt?.type);
    const params = paramFields({ type, base: {}, drafted, required: type.required }, (key, value) => override([key], value));
    return [h("p.muted", prose(type.description)), name, params];
  }

  const { template } = await get("colony/template", { name: entry.template });
  const requirement = ({ kind, name, because }) => {
    if (kind === "env") return notice("", "It needs ", h("code", name), " in .env. ", because);
    const take = ({ value }) => draft.edit((_, body) => assign(body, ["ctx", name], value || undefined));
    return field(h("code", `ctx.${name}`), h("input", { value: draft.body.ctx?.[name] }), take, because ?? "");
  };
  const single = template.nodes.length === 1;
  const nodeFields = async ({ path, type: typeName, params: base, required }) => {
    const type = await typeOf(typeName).catch(() => null);
    // An override may set only what the template has.
    const properties = Object.fromEntries(Object.keys(base).map((key) => [key, type?.params.properties[key]]));
    const given = { type: { code: type?.code ?? [], params: { properties } }, base, required, drafted: (single ? drafted : drafted[path]) ?? {} };
    const fields = paramFields(given, (key, value) => override(single ? [key] : [path, key], value));
    return single ? fields : h("details", { open: required.length > 0 }, h("summary", h("code", path), ` ${typeName}`), h("div.stack", fields));
  };
  const cells = await Promise.all(template.nodes.filter((node) => node.type !== "hive").map(nodeFields));
  const about = h("p.muted", link("templates", { name: template.reference.split("@")[0] }, template.reference), ". ", purpose(template));
  const laned = template.accepts.length + template.emits.length > 0;
  return [about, name, template.requires.map(requirement), single ? cells : section("Its cells", cells), laned && disclosure("Lanes", lanes(template))];
}

/** `choose` is given `{template}` or `{type}`. */
export async function palette(choose) {
  const [{ templates }, { types }] = await Promise.all([get("colony/templates", { limit: 1000 }), get("colony/types")]);
  const results = h("div.stack");
  const ofType = ({ name }) => button([typeMark(name), name], () => choose({ type: name }));
  const ofTemplate = (one) =>
    button([typeMark(one.cell_type), h("span", h("b", one.name), h("small", purpose(one)))], () => choose({ template: reference(one) }), "option");
  const show = (text) => {
    const [bare, made] = [matching(types.map((name) => ({ name })), text), matching(newest(templates), text)];
    fill(
      results,
      bare.length > 0 && section("A bare cell", h("div.actions.types", bare.map(ofType))),
      made.length > 0 && section("From a template", made.map(ofTemplate)),
      !bare.length && !made.length && empty("Nothing matches."),
    );
  };
  show("");
  const oninput = ({ target }) => show(target.value);
  const onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    results.querySelector("button")?.click();
  };
  return [h("input", { type: "search", placeholder: "Find a type or template", "aria-label": "Find a type or template", oninput, onkeydown }), results];
}
