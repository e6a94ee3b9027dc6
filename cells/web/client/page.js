// Brings the page to what the cell drew, touching only what differs from its drawing before.
// So focus, typed text, an open <details> and the work of scripts outlive a diff.

import {KEY, identify} from "./identity.js";
import morphdom from "./morphdom.js";

// It loads and runs nothing. A new one each time, since Chromium slows with each form that one has held.
const inert = () => document.implementation.createHTMLDocument();

export class Page {
  drawing = false; // An element that is being moved loses the focus, and no user did that.
  #main;
  #known;
  #drawn = new WeakMap(); // an element -> the cell's last word on it

  constructor(main) {
    this.#main = main;
    this.#remember(main);
  }

  draw(html) {
    const fresh = inert().createElement("div");
    fresh.innerHTML = html;
    this.#remember(fresh);
    const focused = document.activeElement;
    this.drawing = true;
    try {
      morphdom(this.#main, fresh, {
        childrenOnly: true,
        getNodeKey: (node) => node.getAttribute?.(KEY),
        onBeforeElUpdated: (element, next) => this.#update(element, next, element === focused),
        onBeforeElChildrenUpdated: (element) => element.getAttribute("phx-update") !== "ignore",
      });
      if (focused?.isConnected && document.activeElement !== focused) focused.focus({preventScroll: true});
    } finally {
      this.drawing = false;
    }
  }

  #remember(root) {
    this.#known = identify(root, this.#known);
    const copies = inert().importNode(root, true).querySelectorAll("*");
    root.querySelectorAll("*").forEach((element, i) => this.#drawn.set(element, copies[i]));
  }

  // Returns whether morphdom is to go on, and make `element` like `next`.
  #update(element, next, focused) {
    const [last, word] = [this.#drawn.get(element), this.#drawn.get(next)];
    this.#drawn.set(element, word);
    if (!last) return true;
    if (last.isEqualNode(word)) return false;
    const typing = focused && !element.matches("[type=checkbox], [type=radio]") && element.value !== element.defaultValue;
    const held = typing || element.closest("[data-unsaved]");
    changeAttributes(element, last, word);
    if (element.matches("select")) updateSelect(element, last, word);
    else if (element.matches("input, textarea")) updateField(element, last, word, held);
    else return changeAttributes(next, word, element), true;
    return false;
  }
}

function changeAttributes(element, from, to) {
  for (const {name} of from.attributes) if (!to.hasAttribute(name)) element.removeAttribute(name);
  for (const attribute of to.attributes) {
    if (from.getAttribute(attribute.name) !== attribute.value) element.setAttributeNode(attribute.cloneNode());
  }
}

function updateField(field, last, word, held) {
  if (word.defaultValue !== last.defaultValue) {
    field.defaultValue = word.defaultValue;
    if (!held && field.type !== "file") field.value = word.defaultValue;
  }
  if (!held && word.defaultChecked !== last.defaultChecked) field.checked = word.defaultChecked;
}

function updateSelect(select, last, word) {
  if (last.innerHTML === word.innerHTML) return;
  const values = (options) => [...options].map(({value}) => value);
  const preset = (drawn) => String(values(drawn.querySelectorAll("[selected]")));
  const chosen = values(select.selectedOptions);
  select.innerHTML = word.innerHTML;
  const stays = preset(last) === preset(word) || select.closest("[data-unsaved]");
  if (!stays || !values(select.options).some((value) => chosen.includes(value))) return;
  for (const option of select.options) option.selected = chosen.includes(option.value);
}
