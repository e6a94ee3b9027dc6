// Says which element of a new drawing is which of the one before, by giving both the same key.
//
// What a user types must never reach another record. So a form or a field is the same only while
// it has the same `id`, or would send its text to the same place. If in doubt it is a new one.

export const KEY = "data-live-key";

const OBJECT = "data-phx-id"; // `<object>-<element>`, from the cell
const FIELDS = "form, input, textarea, select, [contenteditable]";
const STATEFUL = `${FIELDS}, [id], [phx-click], button, details, dialog, audio, video, iframe`;
const ADDRESSING = "input[type=hidden], button[name], input[type=submit][name]";

let keys = 0;

// Returns what to pass as `before` with the next drawing.
export function identify(root, before = []) {
  const forms = new Map([...root.querySelectorAll("form")].map((form) => [form, JSON.stringify(formTarget(form))]));
  const now = [...root.querySelectorAll(`[${OBJECT}], ${STATEFUL}`)]
    .filter((element) => !element.parentNode.closest("[phx-update=ignore]"))
    .map((element) => describe(element, forms));
  for (const twins of groups(now, (it) => it.stateful && it.target).values()) {
    twins.forEach((it, i) => (it.row = twins.length > 1 && rowText(it, twins[i - 1], twins[i + 1])));
  }
  const taken = new Set();
  function pair(likeness, inOrder = false) {
    if (taken.size === Math.min(before.length, now.length)) return;
    const olds = groups(before, likeness);
    for (const [like, news] of groups(now, likeness)) {
      if (olds.get(like)?.length !== news.length || (news.length > 1 && !inOrder)) continue;
      olds.get(like).forEach(({key}, i) => {
        if (!news[i].key && !taken.has(key)) taken.add((news[i].key = key));
      });
    }
  }
  pair((it) => it.object + it.target);
  pair((it) => it.object + it.target + it.row);
  pair((it) => it.object + it.target, true);
  pair((it) => it.id && it.name + it.id);
  pair((it) => !it.field && it.object + it.name + it.id); // a button whose values have changed
  pair((it) => it.stateful && it.target); // an object that was made anew
  pair((it) => it.stateful && it.target + it.row);
  pair((it) => !it.stateful && it.target, true); // spares what is inside a move
  for (const it of now) {
    it.key ??= String(++keys);
    it.element.setAttribute(KEY, it.key);
    delete it.element;
  }
  return now;
}

function describe(element, forms) {
  const scope = element.closest("[data-event-prefix]")?.getAttribute("data-event-prefix");
  const choice = element.matches("[type=checkbox], [type=radio]") && element.getAttribute("value");
  const id = element.getAttribute("id"); // Not `element.id`: in a form, that is the field "id".
  const form = element.closest("form");
  const own = form === element ? [] : [id, element.getAttribute("name"), choice, bindings(element)];
  return {
    element,
    id,
    name: element.nodeName,
    field: element.matches(FIELDS),
    stateful: element.matches(STATEFUL),
    object: element.closest(`[${OBJECT}]`)?.getAttribute(OBJECT).split("-")[0] ?? "",
    target: JSON.stringify([element.nodeName, scope, own]) + forms.get(form),
  };
}

function formTarget(form) {
  const hidden = [...form.querySelectorAll(ADDRESSING)].map(({name, value}) => [name, value]);
  return form.getAttribute("id") ?? [form.getAttribute("action"), bindings(form), hidden];
}

function bindings(element) {
  const names = element.getAttributeNames().filter((name) => name.startsWith("phx-"));
  return names.map((name) => [name, element.getAttribute(name)]);
}

// The text around an element that its twins do not share, as a reader would tell them apart.
function rowText({element}, ...twins) {
  while (!twins.some((twin) => twin && element.parentNode.contains(twin.element))) element = element.parentNode;
  return element.textContent;
}

function groups(items, likeness) {
  const found = new Map();
  for (const item of items) {
    const like = likeness(item);
    if (like) found.get(like)?.push(item) ?? found.set(like, [item]);
  }
  return found;
}
