// The fields of a form. Each reports a value as it is typed, or says why it has none.

import { parse, post } from "../api.js";
import { fill, h, set } from "../dom.js";
import { plain } from "../format.js";
import { same } from "./draft.js";
import { isConcealed, secretFault } from "./secrets.js";

const PAUSE_MS = 200;
const PROSE = /^(instructions|description|.*prompt)$/;
const TOKEN = /^\$\{[^}]+\}$/;
let fields = 0;

/** Text between backticks is code. */
export const prose = (text = "") => plain(text).split("`").map((part, n) => (n % 2 ? h("code", part) : part));

/** `take` gets the control at each input. What it throws is shown, and keeps the form from closing. */
export function field(label, control, take, help, ...more) {
  const id = `field-${(fields += 1)}`;
  const fault = h("small.problem", { id: `${id}-fault`, "aria-live": "polite" });
  const oninput = () => {
    let problem = "";
    try {
      take(control);
    } catch (error) {
      problem = error.message;
    }
    control.setCustomValidity(problem);
    fill(fault, problem);
  };
  set(control, { id, oninput, spellcheck: "false", autocomplete: "off", autocapitalize: "off", "aria-describedby": `${id}-fault ${id}-help` });
  const kind = control.type === "checkbox" ? "flag" : "";
  return h(`div.field.${kind}`, h("label", { for: id }, label), control, fault, more, h("small", { id: `${id}-help` }, prose(help)));
}

export const textArea = (text, least, kind = "") =>
  h(`textarea.${kind}`, { rows: Math.min(18, Math.max(least, text.split("\n").length + 1)) }, text);

export const choice = (options, chosen) =>
  h("select", options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)));

/** Gives a line that says whether CEL parses, and the function to call with the expressions. */
export function celCheck() {
  const line = h("small.checked", { "aria-live": "polite" });
  let timer;
  const faultOf = (expr) =>
    post("colony/eval", { expr }).then(
      () => null,
      (error) => (error.document?.error === "cel_error" ? null : error.message),
    );
  const check = (...texts) => {
    clearTimeout(timer);
    fill(line);
    const expressions = texts.filter((text) => typeof text === "string" && text && !text.includes("${"));
    const own = (timer = setTimeout(async () => {
      const fault = (await Promise.all(expressions.map(faultOf))).find(Boolean);
      if (own === timer && expressions.length) fill(line, fault ? h("span.bad", fault) : h("span.good", "The syntax is valid."));
    }, PAUSE_MS));
  };
  return [line, check];
}

/** What a JSON Schema allows, flattened. A param that no schema describes goes by its value. */
function kindOf(schema, value) {
  const flat = (one) => (one.anyOf ? one.anyOf.flatMap(flat) : [one]);
  const all = flat(schema).filter((one) => !one.pattern);
  const [first, ...others] = all.filter((one) => one.type !== "null");
  const byValue = ["string", "number", "boolean"].includes(typeof value) ? typeof value : "json";
  const type = others.length ? "json" : first.enum ? "enum" : (first.type ?? byValue);
  return { type, options: type === "boolean" ? [true, false] : first.enum, nullable: all.some((one) => one.type === "null") };
}

/**
 * A param. `base` is what stands, and `value` what the draft has for it. `onChange` is given the
 * new value, or `undefined` once it is the old one again.
 */
export function paramField({ name, schema = {}, base, value = base, code, required }, onChange) {
  const { type, options, nullable } = kindOf(schema, base);
  const show = (one) => (one == null ? "" : type === "string" || TOKEN.test(one) ? plain(one) : JSON.stringify(one, null, 2));
  const hidden = type === "string" && /^\[\w+\]$/.test(base) && isConcealed(base);
  const standing = hidden ? "" : show(base);
  const text = value === base ? standing : show(value);

  let control;
  if (options) {
    const known = [...new Set([...options, base, value].filter((one) => one != null))];
    const unset = base == null && [["", schema.default === undefined ? "not set" : `${schema.default} (default)`]];
    control = choice([...(unset || []), ...known.map((one) => [show(one), String(one)])], text);
  } else if (type === "string" && (code || PROSE.test(name) || text.includes("\n"))) {
    control = textArea(text, name === "description" ? 2 : 8, code ? "code" : "words");
  } else if (["string", "integer", "number"].includes(type)) {
    control = h("input", { value: text });
  } else {
    control = textArea(text, 2);
  }
  if (!options) control.placeholder = hidden ? "hidden, and kept as it is" : show(schema.default);

  const read = (typed) => {
    if (typed === "" && base == null) return base;
    if (typed === "" && nullable) return null;
    if (type === "string" || TOKEN.test(typed)) return typed;
    if (typed === "" && schema.default !== undefined) return schema.default;
    if (type === "integer" && !/^\s*-?\d+\s*$/.test(typed)) throw new Error("Write a whole number.");
    try {
      return parse(typed);
    } catch (error) {
      throw new Error(type === "number" ? "Write a number." : `This is not JSON. ${error.message}`);
    }
  };
  const take = ({ value: typed }) => {
    let next;
    try {
      const given = typed === standing ? base : read(typed);
      const fault = !same(given, base) && !options && secretFault(name, given, base);
      if (fault) throw new Error(fault);
      if (!same(given, base)) next = given;
    } finally {
      element.classList.toggle("edited", next !== undefined);
      onChange(next);
    }
  };
  const element = field(h("code", name), control, take, `${required ? "Required. " : ""}${schema.description ?? ""}`);
  element.classList.toggle("edited", value !== base);
  return element;
}

/** Prompts and code first, then what is set, and the rest folded away. */
export function paramFields({ type, base, drafted, required = [] }, onChange) {
  const schemas = type?.params.properties ?? {};
  const isCode = (name) => Boolean(type?.code.includes(name)) && name !== "file";
  const names = [...new Set([...Object.keys(base), ...Object.keys(drafted), ...Object.keys(schemas)])];
  const leads = (name) => name === "instructions" || (isCode(name) && !base.file);
  const common = (name) => name in base || name in drafted || required.includes(name) || ["model", "api_key"].includes(name);
  const one = (name) => {
    const param = { name, schema: schemas[name], base: base[name], value: drafted[name], code: isCode(name), required: required.includes(name) };
    return paramField(param, (value) => onChange(name, value));
  };
  const rest = names.filter((name) => !leads(name) && !common(name));
  return [
    [...names.filter(leads), ...names.filter((name) => !leads(name) && common(name))].map(one),
    rest.length > 0 && h("details", h("summary", `More params (${rest.length})`), h("div.stack", rest.map(one))),
  ];
}
