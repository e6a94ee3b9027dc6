// The draft: one mutation, kept as text in this tab. The forms and the JSON editor both change it.

import { parse, session } from "../api.js";

const TERMS = ["condition", "modifier", "default", "call", "delay_ms"];

export const isObject = (value) => value?.constructor === Object;
export const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
export const relative = (path) => (path === "/" ? "." : path.startsWith("/colony/") ? path : `.${path}`);
export const absolute = (name) => `/${String(name).split("/").filter((part) => part && part !== ".").join("/")}`;

/** A file for `colony apply` may have comments. Spaces keep the line and column of a fault true. */
const withoutComments = (text) =>
  text.replace(/"(?:[^"\\]|\\.)*"|\/\/.*|\/\*[^]*?\*\//g, (found) => (found[0] === '"' ? found : found.replace(/./g, " ")));

const lastBody = (document) => (Array.isArray(document?.manifest) ? document.manifest.at(-1) : document);

/** Whether the forms can work in this body. If not, they add one after it. */
const isPlain = (body) =>
  isObject(body) &&
  (body.scope ?? "/") === "/" &&
  isObject(body.diff ?? {}) &&
  Object.values(body.diff ?? {}).every((entries) => Array.isArray(entries) && entries.every(isObject));

/** A standing edge as a diff writes it. Its text must not be taken for tokens. */
export function written({ id, mark, ...edge }) {
  const entry = { ...edge, from: relative(edge.from), to: relative(edge.to), default: edge.default || undefined };
  return JSON.parse(JSON.stringify(entry).replaceAll("${", () => "$${"));
}

const sameEnds = (a, b) => ["from", "to"].every((end) => absolute(a[end]) === absolute(b[end]));
export const sameEdge = (a, b) => sameEnds(a, b) && TERMS.every((term) => same(a[term] || null, b[term] || null));
const fits = (match, edge) =>
  isObject(match) && sameEnds(match, edge) && TERMS.every((term) => !(term in match) || same(match[term] || null, edge[term] || null));

export class Draft extends EventTarget {
  #key = `colony.draft ${new URL("../", import.meta.url).pathname} ${session.caller.name}`;
  text = "";
  /** The mark of an Apply whose answer has not come. */
  sent = null;
  /** Whether it would survive a reload. */
  stored = true;

  constructor() {
    super();
    const { text = "", sent = null } = JSON.parse(sessionStorage.getItem(this.#key)) ?? {};
    Object.assign(this, { text, sent });
  }

  get empty() {
    return !this.text.trim();
  }

  /** What is planned. */
  get source() {
    return withoutComments(this.text);
  }

  /** Null while the text is no JSON object. */
  get document() {
    try {
      const document = this.empty ? {} : parse(this.source);
      return isObject(document) ? document : null;
    } catch {
      return null;
    }
  }

  get body() {
    const body = lastBody(this.document);
    return isPlain(body) ? body : {};
  }

  entries(operation) {
    return this.body.diff?.[operation] ?? [];
  }

  write(text) {
    this.text = text;
    this.mark(null);
    this.dispatchEvent(new Event("change"));
  }

  mark(sent) {
    this.sent = sent;
    try {
      sessionStorage.setItem(this.#key, JSON.stringify({ text: this.text, sent }));
      this.stored = true;
    } catch {
      sessionStorage.removeItem(this.#key); // An older draft must not come back in its place.
      this.stored = false;
    }
  }

  /** `change` is given a function from an operation to its entries, and the body. */
  edit(change) {
    let document = this.document;
    if (!document) throw new Error("The draft's JSON is broken. Mend it, or discard the draft.");
    if (!isPlain(lastBody(document))) {
      document = Array.isArray(document.manifest) ? { ...document, manifest: [...document.manifest, {}] } : { manifest: [document, {}] };
    }
    const body = lastBody(document);
    const diff = (body.diff ??= {});
    const result = change((operation) => (diff[operation] ??= []), body);
    for (const operation in diff) if (!diff[operation].length) delete diff[operation];
    const nothing = body === document && !Object.keys(diff).length;
    this.write(nothing ? "" : JSON.stringify(document, null, 2));
    return result;
  }

  /** The edges of a new node go with it. */
  discard(operation, index) {
    this.edit((list) => {
      const [{ name }] = list(operation).splice(index, 1);
      if (operation === "add_nodes") drop(list("add_edges"), (edge) => [edge.from, edge.to].some((end) => isBelow(end, name)));
    });
  }

  /** What the draft sets in a standing cell, as `{params, cell}`. */
  retuned(path) {
    return this.entries("replace_nodes").find(({ match }) => absolute(match?.name) === path)?.with ?? {};
  }

  /** Only this one key is sent, so no other is overwritten. `undefined` takes the edit back. */
  retune(path, block, key, value) {
    this.edit((list) => {
      const entries = list("replace_nodes");
      let entry = entries.find(({ match }) => absolute(match?.name) === path);
      if (!entry) entries.push((entry = { match: { name: relative(path) } }));
      assign((entry.with ??= {}), [block, key], value);
      if (!Object.keys(entry.with).length) drop(entries, (other) => other === entry);
    });
  }

  /** Gives the index of its entry. `taken` has the paths that stand. */
  addNode(source, taken) {
    const used = new Set([...taken, ...this.entries("add_nodes").map(({ name }) => absolute(name))]);
    const stem = (source.template ?? source.type).split("@")[0];
    let name = stem;
    for (let n = 2; used.has(`/${name}`); n += 1) name = `${stem}-${n}`;
    return this.edit((list) => list("add_nodes").push({ name, ...source }) - 1);
  }

  /** Its edges follow. */
  rename(index, name) {
    this.edit((list) => {
      const entry = list("add_nodes")[index];
      for (const edge of list("add_edges")) {
        for (const end of ["from", "to"].filter((end) => isBelow(edge[end], entry.name))) {
          edge[end] = relative(absolute(name) + absolute(edge[end]).slice(absolute(entry.name).length));
        }
      }
      entry.name = name;
    });
  }

  /** A match cannot say "no condition", so the other edges that it would fit are drawn again. */
  removeEdge(edge, standing) {
    const { lane, ...terms } = written(edge);
    const match = { default: false, call: false, delay_ms: 0, ...terms };
    this.edit((list) => {
      const matches = list("remove_edges").map((entry) => entry.match);
      const stays = (one) => !matches.some((other) => fits(other, one));
      drop(list("add_edges"), (other) => sameEdge(other, terms));
      if (!stays(terms)) return;
      const others = standing.filter(({ id }) => id !== edge.id).map(written);
      list("add_edges").push(...others.filter((other) => fits(match, other) && stays(other)));
      list("remove_edges").push({ match });
    });
  }

  /** What can be drawn of a draft that has no valid plan. */
  sketch() {
    const added = this.entries("add_nodes").filter(({ name }) => absolute(name) !== "/");
    const ends = ({ from, to }) => ({ from: absolute(from), to: absolute(to) });
    return {
      ...{ activated: [], deactivated: [], rows_seeded: [], nodes_moved: [], edges_removed: [] },
      nodes_added: added.map(({ name }) => absolute(name)),
      types_added: Object.fromEntries(added.map(({ name, type }) => [absolute(name), String(type ?? "cell")])),
      nodes_retuned: this.entries("replace_nodes").map(({ match }) => ({ path: absolute(match?.name) })),
      edges_added: this.entries("add_edges").map((edge) => ({ ...edge, ...ends(edge) })),
    };
  }
}

/** Set a value deep in `target`. `undefined` deletes it, and what that leaves empty. */
export function assign(target, [key, ...deeper], value) {
  if (deeper.length) {
    assign((target[key] = isObject(target[key]) ? target[key] : {}), deeper, value);
    if (!Object.keys(target[key]).length) delete target[key];
  } else if (value === undefined) delete target[key];
  else target[key] = value;
}

export const isBelow = (name, top) => `${absolute(name)}/`.startsWith(`${absolute(top)}/`);

const drop = (entries, unwanted) => entries.splice(0, Infinity, ...entries.filter((entry) => !unwanted(entry)));
