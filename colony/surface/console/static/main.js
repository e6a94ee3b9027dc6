// The frame around the pages: signing in, navigation, and the state of the connection.

import { get, hasToken, may, session, setToken } from "./api.js";
import { fill, go, h, set } from "./dom.js";
import { icon } from "./icons.js";
import { follow, live } from "./live.js";
import { Page } from "./page.js";
import conversations from "./pages/conversations.js";
import deadLetters from "./pages/dead_letters.js";
import gate from "./pages/gate.js";
import graph from "./pages/graph.js";
import message from "./pages/message.js";
import messages from "./pages/messages.js";
import mutations from "./pages/mutations.js";
import overview from "./pages/overview.js";
import registry from "./pages/registry.js";
import rewire from "./pages/rewire.js";
import scores from "./pages/scores.js";
import templates from "./pages/templates.js";
import trace from "./pages/trace.js";
import { button, heading, needs, notice } from "./widgets.js";

const HOME = new URL("../", import.meta.url);
const RETRY_MS = 2000;

const PAGES = {
  "": { title: "Overview", open: overview, icon: "overview" },
  graph: { title: "Graph", open: graph, icon: "graph" },
  conversations: { title: "Conversations", open: conversations, icon: "chat", needs: "GET /colony/conversations" },
  registry: { title: "Cells", open: registry, icon: "hive" },
  trace: { title: "Traces", open: trace, icon: "trace" },
  messages: { title: "Messages", open: messages, icon: "message" },
  message: { title: "Message", open: message, under: "messages" },
  dead_letters: { title: "Dead letters", open: deadLetters, icon: "dead" },
  rewire: { title: "Rewire", open: rewire, icon: "edit", needs: "POST /colony/plan" },
  mutations: { title: "History", open: mutations, icon: "history" },
  gate: { title: "Inbox", open: gate, icon: "gate" },
  scores: { title: "Scores", open: scores, icon: "chart" },
  templates: { title: "Templates", open: templates, icon: "template" },
};

const connection = h("div.connection", { role: "status" });
const brand = () => h("div.brand", h("img", { src: "static/logo.svg", alt: "" }), "Colony");
let page = null;

function navigation(current) {
  const { role, name, tokens } = session.caller;
  const links = Object.entries(PAGES)
    .filter(([, entry]) => entry.icon)
    .map(([name, entry]) => {
      const here = name === current && "page";
      const attributes = { href: `./${name}`, title: entry.title, "aria-current": here };
      return h("a", attributes, icon(entry.icon), h("span", entry.title));
    });
  const account = h("div.account", h("span", h("b", name), role), button("Sign out", signOut));
  return h("nav", brand(), links, h("footer", connection, tokens && account));
}

function open() {
  if (!session.caller) return;
  const name = location.pathname.slice(HOME.pathname.length);
  const entry = PAGES[name];
  page?.leave();
  page = new Page();
  document.title = `${entry.title} · Colony`;
  fill(document.body, navigation(entry.under ?? name), page.element);
  document.querySelector("nav [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  if (!entry.needs || may(entry.needs)) entry.open(page);
  else page.show(heading(entry.title, `You are signed in as ${session.caller.role}.`), needs(entry.needs, "This page"));
}

function signOut() {
  setToken(null);
  location.reload();
}

function askForToken(refused) {
  const input = h("input", { type: "password", required: true, autocomplete: "off" });
  const onsubmit = (event) => {
    event.preventDefault();
    const token = input.value.trim();
    if (!/^[!-~]+$/.test(token)) return askForToken(true);
    setToken(token);
    start();
  };
  const form = h(
    "form.card.sign-in",
    { onsubmit },
    brand(),
    h("p.muted", "Sign in with a token from this colony's token file. It stays in this tab."),
    refused && notice("bad", "The colony does not know this token."),
    h("label", "Token", input),
    h("button.primary", "Sign in"),
  );
  setToken(null);
  fill(document.body, form);
  input.focus();
}

async function start() {
  try {
    session.caller = await get("colony/whoami");
  } catch (error) {
    if (error.status === 401) return askForToken(hasToken());
    fill(document.body, h("div.card.sign-in", brand(), notice("bad", error.message)));
    return setTimeout(start, RETRY_MS);
  }
  open();
  follow();
}

function showConnection(state, text) {
  fill(set(connection, { "data-state": state, title: text }), h("span", text));
  document.body.classList.toggle("offline", state === "offline");
}

/** A restart may have given the token another role. */
async function checkCaller() {
  const caller = await get("colony/whoami").catch(() => session.caller);
  if (JSON.stringify(caller) !== JSON.stringify(session.caller)) location.reload();
}

function followLink(event) {
  const link = event.target.closest("a[href]");
  const plain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (link && plain && link.href.startsWith(HOME.href)) {
    event.preventDefault();
    go(link.href);
  }
}

// `colony serve` prints an address with the token. A fragment is sent to no server.
const handed = /^#token=([!-~]+)$/.exec(location.hash);
if (handed) {
  setToken(handed[1]);
  history.replaceState(null, "", location.pathname + location.search);
}
session.onSignedOut = () => location.reload();
showConnection("connecting", "Connecting");
live.addEventListener("online", () => showConnection("online", "Live"));
live.addEventListener("online", checkCaller);
live.addEventListener("offline", () => showConnection("offline", "Reconnecting"));
addEventListener("popstate", open);
addEventListener("click", followLink);
start();
