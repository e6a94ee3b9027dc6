import { get } from "../api.js";
import { fill, h, whenChanged } from "../dom.js";
import { number, stateOf } from "../format.js";
import { badge, filters, heading, link, more, place, table, typeMark } from "../widgets.js";

const COLUMNS = {
  Path: (cell) => place(cell.path),
  Type: (cell) => h("span.line", typeMark(cell.cell_type), cell.cell_type),
  State: (cell) => badge(stateOf(cell)),
  "#Queued": (cell) => number(cell.queued),
  "#Restarts": (cell) => number(cell.restarts),
  "": (cell) => link("messages", { path: cell.path }, "Messages"),
};

export default function registry(page) {
  const query = { limit: 1000, ...page.query };
  const list = h("section.card");
  const draw = whenChanged((cells) =>
    fill(list, table(COLUMNS, cells, "No cell matches."), more(page, cells.length, query.limit)),
  );
  page.show(
    heading("Cells", "Every cell, at any depth."),
    filters(page, { path_prefix: "Path starts with", type: "Type" }),
    list,
  );
  const load = async () => draw((await get("colony/registry", query)).registry);
  page.keep(load, { on: ["mutation", "cell"], every: 5 });
}
