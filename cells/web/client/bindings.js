// The `phx-*` attributes that turn what a user does into events, with LiveView's payloads.

const REPEAT_MS = 1000;

export function bind(main, page, sender) {
  const timers = new WeakMap();
  const emptied = new WeakMap(); // a form -> when its submit cleared what was typed
  let clicked;

  // Resolves to whether the cell took the event.
  function send(element, binding, type, value) {
    const scope = element.closest("[data-event-prefix]")?.dataset.eventPrefix ?? "";
    const name = element.getAttribute(binding);
    const loading = `${binding}-loading`;
    element.classList.add(loading);
    return sender
      .send(element, name === "object:set" ? name : scope + name, value, type)
      .finally(() => element.classList.remove(loading));
  }

  function debounced(element, action) {
    const delay = parseInt(element.getAttribute("phx-debounce"), 10);
    if (!delay) return action();
    clearTimeout(timers.get(element));
    timers.set(element, setTimeout(action, delay));
  }

  const justEmptied = (form) => performance.now() - emptied.get(form) < REPEAT_MS;

  main.addEventListener("click", (event) => {
    const {form, type} = event.target.closest("button, input") ?? {};
    const submits = type === "submit" && form?.hasAttribute("phx-submit");
    if (submits && (event.detail > 1 || justEmptied(form))) return event.preventDefault();
    const element = event.target.closest("[phx-click]");
    if (event.detail <= 1) clicked = element;
    if (!element) return;
    if (element.getAttribute("href") === "#") event.preventDefault();
    // The first half of a double click may have brought another row under the pointer.
    if (element !== clicked) return;
    debounced(element, () => send(element, "phx-click", "click", valuesOf(element)));
  });

  main.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!form.hasAttribute("phx-submit") && !form.hasAttribute("phx-change")) return;
    event.preventDefault();
    if (!form.hasAttribute("phx-submit") || form.classList.contains("phx-submit-loading")) return;
    if (justEmptied(form)) return;
    const sent = fieldsOf(form);
    const taken = await send(form, "phx-submit", "form", fieldsOf(form, event.submitter));
    if (!taken || fieldsOf(form) !== sent) return;
    HTMLFormElement.prototype.reset.call(form);
    if (fieldsOf(form) !== sent) emptied.set(form, performance.now());
  });

  main.addEventListener("input", ({target}) => {
    emptied.delete(target.form);
    const element = target.closest("[phx-change]");
    if (!element) return;
    debounced(target, () => {
      if (!target.form) return send(element, "phx-change", "change", valuesOf(target));
      const only = element === target ? target.name : undefined;
      return send(element, "phx-change", "form", fieldsOf(target.form, null, only));
    });
  });

  for (const [domEvent, type] of [["focusin", "focus"], ["focusout", "blur"]]) {
    main.addEventListener(domEvent, ({target}) => {
      if (!page.drawing && target.hasAttribute(`phx-${type}`)) send(target, `phx-${type}`, type, valuesOf(target));
    });
  }

  for (const type of ["keydown", "keyup"]) {
    window.addEventListener(type, ({target, key}) => {
      const own = target.hasAttribute?.(`phx-${type}`);
      const binding = own ? `phx-${type}` : `phx-window-${type}`;
      for (const element of own ? [target] : main.querySelectorAll(`[${binding}]`)) {
        const wanted = element.getAttribute("phx-key");
        if (wanted && wanted.toLowerCase() !== key?.toLowerCase()) continue;
        debounced(element, () => send(element, binding, type, {key, ...valuesOf(element)}));
      }
    });
  }
}

function valuesOf(element) {
  const values = {};
  for (const {name, value} of element.attributes) {
    if (name.startsWith("phx-value-")) values[name.slice("phx-value-".length)] = value;
  }
  const unticked = element.matches("[type=checkbox], [type=radio]") && !element.checked;
  if (element.value !== undefined && element.nodeName !== "FORM" && !unticked) values.value = element.value;
  return values;
}

function fieldsOf(form, submitter = null, only = undefined) {
  const fields = [...new FormData(form, submitter)];
  const wanted = ([name, value]) => typeof value === "string" && (only ?? name) === name;
  return new URLSearchParams(fields.filter(wanted)).toString();
}
