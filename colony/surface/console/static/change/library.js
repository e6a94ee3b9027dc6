// Templates and cell types: finding one, and saying what it is.

import { get } from "../api.js";
import { h } from "../dom.js";
import { plain } from "../format.js";
import { section } from "../widgets.js";

export const typeOf = async (name) => (await get(`colony/types/${encodeURIComponent(name)}`)).type;
export const reference = ({ name, version }) => (version ? `${name}@${version}` : name);
export const purpose = ({ description }) => plain(description?.purpose ?? description ?? "");

/** The listing is by name, then version. */
export const newest = (templates) => [...new Map(templates.map((one) => [one.name, one])).values()];

/** Each word must be in the name, type, tags or purpose, or be a slip away from a part of the name. */
export function matching(entries, text) {
  const split = (words) => words.toLowerCase().split(/[\s_@-]+/).filter(Boolean);
  const rank = (entry) => {
    const name = entry.name.toLowerCase();
    const about = [entry.version, entry.cell_type, entry.origin, ...(entry.tags ?? []), purpose(entry)].join(" ").toLowerCase();
    const ofWord = (word) =>
      name === word ? 0 : name.includes(word) ? 1 : about.includes(word) ? 2 : split(name).some((part) => isSlip(word, part)) ? 3 : Infinity;
    return split(text).reduce((sum, word) => sum + ofWord(word), 0);
  };
  const ranked = entries.map((entry) => [rank(entry), entry]).filter(([score]) => score < Infinity);
  return ranked.sort(([a], [b]) => a - b).map(([, entry]) => entry);
}

/** Whether the two are equal once a letter is left out of either. */
function isSlip(a, b) {
  const shortened = (word) => [word, ...[...word].map((_, at) => word.slice(0, at) + word.slice(at + 1))];
  return a.length > 3 && shortened(a).some((one) => shortened(b).includes(one));
}

export function lanes({ accepts, emits }) {
  const lane = ({ route, because, context }) => [
    h("dt", h("code", [route])),
    h("dd", [because], context?.length > 0 && h("small", ` Needs the context ${[context].flat().join(", ")}.`)),
  ];
  const list = (title, found) => found.length > 0 && section(title, h("dl", found.map(lane)));
  return h("div.stack", list("In", accepts), list("Out", emits));
}
