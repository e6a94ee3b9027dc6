// Sends an element's event, and shows the user when the cell has not taken it.
//
// `data-unsaved` is on an element from its `object:set` until the cell has that value. It says
// `sending`, `waiting` (for the connection) or `refused`.

const REASONS = {
  not_editable: "this field cannot be edited",
  unknown_object: "it has been deleted",
  timeout: "the server took too long",
};

export class Sender {
  #push;
  #edits = new Map(); // the latest unsaved one of each element, oldest first
  #alert = Object.assign(document.createElement("p"), {className: "phx-alert", role: "alert"});

  constructor(push) {
    this.#push = push;
    this.#alert.onclick = () => this.#alert.remove();
    window.addEventListener("beforeunload", (event) => {
      if ([...this.#edits.keys()].some(({dataset}) => dataset.unsaved === "waiting")) event.preventDefault();
    });
  }

  // Resolves to whether the cell took the event.
  async send(element, name, value, type) {
    if (name === "object:set") return this.#save(element, {value, type});
    try {
      await this.#push(name, value, type);
    } catch (error) {
      // Not sent again, since it may have arrived.
      if (isLoss(error)) this.#say("The connection was lost, so that may not have been sent.");
      else this.#say(`Not sent: ${reason(error)}.`);
      return false;
    }
    this.#settle();
    return true;
  }

  // To be called after each join. Setting a value twice does no harm.
  resend() {
    for (const [element, edit] of [...this.#edits]) {
      if (element.dataset.unsaved === "waiting") this.#save(element, edit);
    }
  }

  async #save(element, edit) {
    this.#edits.delete(element);
    this.#edits.set(element, edit);
    element.dataset.unsaved = "sending";
    const error = await this.#push("object:set", edit.value, edit.type).then(() => null, (error) => error);
    if (this.#edits.get(element) !== edit) return !error;
    if (!error) {
      this.#edits.delete(element);
      delete element.dataset.unsaved;
      this.#settle();
    } else if (isLoss(error)) {
      element.dataset.unsaved = "waiting";
    } else {
      element.dataset.unsaved = "refused";
      this.#say(`Not saved: ${reason(error)}.`);
    }
    return !error;
  }

  #say(text) {
    this.#alert.textContent = text;
    document.body.append(this.#alert);
  }

  #settle() {
    if (!document.querySelector("[data-unsaved=refused]")) this.#alert.remove();
  }
}

const isLoss = (error) => !error.refused || error.message === "not_joined";
const reason = ({message}) => REASONS[message] ?? `the server refused it (${message})`;
