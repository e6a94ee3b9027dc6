// Keeps the page in step with its cell. `window.live` is what a page's own scripts may use.

import {bind} from "./bindings.js";
import {Link} from "./link.js";
import {Page} from "./page.js";
import {Sender} from "./sender.js";
import {offerTalk} from "./talk.js";

const RELOAD_PAUSE_MS = 5000;

const main = document.querySelector("[data-phx-main]");
const topic = `lv:${main.id}`;
const link = new Link(new URL("../live/websocket?vsn=2.0.0", import.meta.url));
const mayTalk = offerTalk(link, main);
const page = new Page(main);
const push = (event, value = {}, type = "hook") => link.push(topic, "event", {type, event, value});
const sender = new Sender(push);
let tree = null;
let drawing = false;

function draw() {
  drawing = false;
  page.draw(tree.s.map((text, i) => (i ? tree[i - 1] : "") + text).join(""));
  mayTalk();
  main.dispatchEvent(new CustomEvent("phx:update", {bubbles: true}));
}

function onFrame(event, diff) {
  if (event !== "diff") return;
  if ("t" in diff) document.title = diff.t;
  tree = diff.s ? diff : Object.assign(tree, diff);
  if (!drawing) setTimeout(draw); // A burst of diffs is drawn once.
  drawing = true;
}

function show(connected) {
  main.classList.toggle("phx-connected", connected);
  main.classList.toggle("phx-error", !connected);
}

// The cell has moved, or another has taken the mount: only a new document can join it.
async function reloadIfServed() {
  const response = await fetch(location.href, {method: "HEAD"}).catch(() => null);
  const reloaded = performance.getEntriesByType("navigation")[0]?.type === "reload";
  if (response?.ok && !(reloaded && performance.now() < RELOAD_PAUSE_MS)) location.reload();
  else link.drop();
}

link.onOpen = async () => {
  const payload = {session: main.dataset.phxSession, url: location.href};
  try {
    ({rendered: tree} = await link.join(topic, payload, onFrame));
  } catch (error) {
    if (error.refused) await reloadIfServed();
    return;
  }
  link.settle();
  draw();
  mayTalk({again: true});
  show(true);
  sender.resend();
};
link.onClose = () => show(false);

// The document's <base> would lead `#end` and `?page=2` to the mount. They mean this page.
for (const type of ["click", "auxclick", "contextmenu"]) {
  window.addEventListener(type, ({target}) => {
    const anchor = target.closest?.(':is(a, area):is([href^="#"], [href^="?"], [href=""])');
    if (!anchor) return;
    const written = anchor.getAttribute("href");
    anchor.setAttribute("href", new URL(written, location.href));
    setTimeout(() => anchor.setAttribute("href", written));
  });
}

window.live = {push};
bind(main, page, sender);
link.open();
