// The stored conversation is the truth. `stored` shows it, and `open` shows what is still under
// way. The page follows the conversation by long polls, except while it streams a turn of its own.

import { element, markdown } from "./markdown.js";

const TRIES = 8;
const OFFLINE = "The connection is lost. Trying again…";

const [scroller, stored, open, notice, composer, text, send, fresh] =
  ["scroller", "stored", "open", "notice", "composer", "text", "send", "new"]
    .map((id) => document.getElementById(id));

// `randomUUID` needs HTTPS.
const randomId = () => crypto.getRandomValues(new BigUint64Array(2)).reduce((id, n) => id + n.toString(36), "");
const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// A framed page may be denied its storage. It then forgets at a reload.
const memory = {};
function remembered(name, value) {
  const key = `colony:${location.pathname}:${name}`;
  if (value) memory[name] = value;
  try {
    if (value) localStorage.setItem(key, value);
    return memory[name] ??= localStorage.getItem(key);
  } catch {
    return memory[name];
  }
}

let conversation = remembered("conversation") ?? remembered("conversation", randomId());
let cursor = null;
let activity = new AbortController(); // of the one loop that may change the log
let busy = false;

class Refusal extends Error {}

async function request(path, { headers, ...options }) {
  const visitor = remembered("visitor");
  const response = await fetch(path, { ...options, headers: { ...headers, ...(visitor && { "X-Visitor-Id": visitor }) } });
  remembered("visitor", response.headers.get("X-Visitor-Id"));
  if (response.ok) return response;
  const { error } = await response.json();
  // What has no code comes from a proxy, or from a colony whose chat has not started.
  if (!error.code || error.code === "restarting") throw new Error(error.message);
  const message = response.status === 401 ? "This chat is not open to visitors." : error.message;
  throw Object.assign(new Refusal(message), { code: error.code, accepted: response.headers.has("X-Conversation-Id") });
}

function say(message) {
  notice.hidden = !message;
  notice.textContent = message;
}

function bubble({ role, content, late, error_code, created_at }) {
  if (role === "user") return element("article", { className: "user", dir: "auto" }, content);
  const node = element("article", { className: error_code ? "assistant failed" : "assistant" }, markdown(content));
  if (late) {
    const when = new Date(created_at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
    node.prepend(element("time", {}, `Update · ${when}`));
  }
  return node;
}

const thinking = () => element("article", { className: "assistant", ariaBusy: "true" });

// Stays at the end, unless the reader has scrolled up.
function keepingUp(change) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

function takeOver() {
  activity.abort();
  activity = new AbortController();
  return activity.signal;
}

async function catchUp(signal, wait) {
  const query = cursor === null ? "" : `?after=${cursor}&wait=${wait}`;
  let page = { turns: [], pending: [], cursor: 0 };
  try {
    page = await (await request(`conversations/${conversation}${query}`, { signal })).json();
  } catch (error) {
    if (error.code !== "conversation_not_found") throw error;
  }
  signal.throwIfAborted();
  cursor = page.cursor;
  keepingUp(() => {
    stored.append(...page.turns.map(bubble));
    open.replaceChildren(...page.pending.map(bubble), ...(page.pending.length ? [thinking()] : []));
  });
}

async function follow() {
  const signal = takeOver();
  for (let wait = 0; !signal.aborted; ) {
    try {
      await catchUp(signal, wait);
      if (notice.textContent === OFFLINE) say("");
      if (wait) await pause(1);
      wait = 25;
    } catch (error) {
      if (signal.aborted) return;
      say(error instanceof Refusal ? error.message : OFFLINE);
      wait = 0;
      await pause(error instanceof Refusal ? 30 : 2);
    }
  }
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the stream was cut");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
    }
  }
}

async function stream(content, key, answer, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json", "X-Conversation-Id": conversation, "Idempotency-Key": key },
    body: JSON.stringify({ messages: [{ role: "user", content }], stream: true }),
    signal,
  });
  say("");
  let said = "";
  for await (const event of events(response)) {
    said += event.choices?.[0]?.delta.content ?? "";
    keepingUp(() => answer.replaceChildren(markdown(said)));
  }
}

async function ask(content) {
  const [signal, key, answer] = [takeOver(), randomId(), thinking()];
  open.append(bubble({ role: "user", content }), answer);
  scroller.scrollTop = scroller.scrollHeight;
  say("");
  // The key makes a repeat safe: the colony takes the turn once.
  for (let tries = 1; !signal.aborted; tries++) {
    try {
      await stream(content, key, answer, signal);
      break;
    } catch (error) {
      // An accepted turn's error is in the conversation.
      if (signal.aborted || error.accepted) break;
      if (error instanceof Refusal || tries === TRIES) {
        say(error instanceof Refusal ? error.message : "The message may not have arrived.");
        text.value ||= content;
        break;
      }
      say(OFFLINE);
      await pause(tries / 2);
    }
  }
  return signal;
}

function refresh() {
  send.disabled = busy || !text.value.trim();
  text.style.height = "auto";
  text.style.height = `${text.scrollHeight}px`;
}

composer.addEventListener("submit", async (event) => {
  event.preventDefault();
  const content = text.value.trim();
  if (busy || !content) return;
  [busy, text.value] = [true, ""];
  refresh();
  if ((await ask(content)).aborted) return;
  busy = false;
  refresh();
  follow();
});

text.addEventListener("input", refresh);
text.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});

fresh.addEventListener("click", () => {
  [conversation, cursor, busy] = [remembered("conversation", randomId()), 0, false];
  stored.replaceChildren();
  open.replaceChildren();
  say("");
  refresh();
  text.focus();
  follow();
});

follow();
