// Building elements. A string child is always a text node: nothing here parses markup.

import morphdom from "./vendor/morphdom.js";

/** h("a.button", {href}, "text", child). The attributes are optional; `onclick` adds a listener. */
export const h = (spec, ...rest) => build((tag) => document.createElement(tag), spec, rest);

export const svg = (spec, ...rest) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), spec, rest);

/** Replace the children. Arrays are flattened, and null, false and "" are left out. */
export function fill(element, ...children) {
  const kept = children.flat(Infinity).filter((child) => child || child === 0);
  element.replaceChildren(...kept.map((child) => (child instanceof Node ? child : text(child))));
  return element;
}

/**
 * Like `fill`, but the elements that are there stay, and with them the focus, what was typed, the
 * scroll position and open `details`. One with a `data-key` stays with that key, so give one to
 * each form and to each entry of a list.
 *
 * The new elements are only a pattern. Build them afresh from data, and let a listener find its
 * element through the event.
 */
export function morph(element, ...children) {
  const focused = document.activeElement;
  morphdom(element, fill(element.cloneNode(), children), {
    childrenOnly: true,
    getNodeKey: (node) => node !== element && node.dataset?.key,
    onBeforeElUpdated: carryOver,
  });
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
  return element;
}

function carryOver(shown, wanted) {
  for (const type in { ...shown.listeners, ...wanted.listeners }) listen(shown, type, wanted.listeners?.[type]);
  // The content security policy lets a style be set as a property, and not as an attribute.
  if (shown.style.cssText !== wanted.style.cssText) shown.style.cssText = wanted.style.cssText;
  if (shown.working) wanted.disabled = true;
  if (shown.matches("details")) wanted.open = shown.open;
  if (!shown.matches("input, textarea, select")) return true;
  if (shown.matches("select")) {
    if ([...shown.options].some((option) => option.selected !== option.defaultSelected)) wanted.value = shown.value;
    return true;
  }
  const edited = shown.matches("[type=checkbox], [type=radio]")
    ? shown.checked !== shown.defaultChecked
    : shown.value !== shown.defaultValue;
  return !edited && shown !== document.activeElement;
}

function listen(element, type, listener) {
  (element.listeners ??= {})[type] = listener;
  element.addEventListener(type, dispatch);
}

function dispatch(event) {
  this.listeners[event.type]?.(event);
}

export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) listen(element, name.slice(2), value);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

/** Wraps `draw` so that equal data leaves the page, its selection and its focus alone. */
export function whenChanged(draw) {
  let last;
  return (...data) => {
    const next = JSON.stringify(data);
    if (next !== last) draw(...data);
    last = next;
  };
}

/** Open another page of the console. */
export function go(address) {
  history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

const text = (value) => (typeof value === "object" ? JSON.stringify(value) : String(value));

function build(create, spec, rest) {
  const [tag, ...classes] = spec.split(".");
  const element = create(tag);
  if (rest[0]?.constructor === Object) set(element, rest.shift());
  for (const name of classes.filter(Boolean)) element.classList.add(name);
  return fill(element, rest);
}
