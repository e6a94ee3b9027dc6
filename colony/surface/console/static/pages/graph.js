import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { Board } from "../graph/board.js";
import { Chat } from "../graph/chat.js";
import { inspector } from "../graph/inspector.js";
import { showPlan } from "../verdicts.js";
import { link, toast, traceLink } from "../widgets.js";

export default async function graph(page) {
  if (page.query.approval) return held(page);
  const { scope, select, trace_id: traceId } = page.query;
  const [panel, update] = inspector(page, (path) => chat.open(path));
  const board = new Board(page, () => {
    update(board);
    chat.update();
    if (page.query.select !== board.selected?.path) page.remember({ select: board.selected?.path });
  });
  const chat = new Chat(page, board);
  board.element.querySelector(".toolbar").append(chat.opener);
  const narrowed = [scope && ["Only ", h("code", scope)], traceId && ["Trace ", traceLink(traceId)]];
  if (scope || traceId) board.element.append(h("div.narrowed", narrowed, link("graph", {}, "Show all")));
  page.element.classList.add("full");
  page.show(h("div.split", board.element, panel, chat.element));

  await board.loaded;
  if (page.query.chat) chat.open(page.query.chat);
  if (select) board.find(select);
  if (select && !board.selected) toast("warn", `There is no cell or hive at ${select}.`);
  if (traceId) {
    const light = async () => {
      const { trace } = await get("colony/trace", { trace_id: traceId, limit: 1000 });
      const pairs = trace.map((row) => [row.from_path, row.to_path]);
      board.light(pairs.flat(), pairs);
      board.reveal(pairs.flat());
    };
    page.keep(light);
  }
}

/** The plan of a mutation that the gate holds. */
function held(page) {
  const [board, panel] = [new Board(page), h("aside.panel.wide")];
  page.element.classList.add("full");
  page.show(h("div.split", board.element, panel));
  const load = async () => {
    const { approvals } = await get("colony/approvals");
    const found = approvals.find(({ id }) => id === page.query.approval);
    await board.loaded;
    board.preview(found?.plan);
    const title = h("header", h("h2", found ? `Proposed by ${found.agent}` : "It is no longer held"));
    fill(panel, title, found && showPlan(found.plan), link("gate", {}, "Back to the gate"));
  };
  page.keep(load, { on: ["gate"] });
}
