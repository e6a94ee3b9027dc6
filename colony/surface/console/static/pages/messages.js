import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { count, gist, headersOf, number, plain } from "../format.js";
import { badge, button, DAYS, filters, heading, link, logPages, notice, route, table, time, traceLink } from "../widgets.js";

export const SEARCH = { text: "Text or id", path: "Cell or hive", ...DAYS };
// An address may hold these too. They get a field then, so that no filter is unseen.
const OTHERS = { from_path_prefix: "From starts with", to_path_prefix: "To starts with", trace_id: "Trace id" };
const MOST_SCANNED = 50_000;

/** The query, with a path as the log spells it. */
export const asked = ({ path, ...query }) => ({ ...query, path: path && `/${path.replace(/^\.?\/+|\/+$/g, "")}` });

const COLUMNS = {
  Time: (row) => time(row.created_at),
  Route: (row) => route(row.from_path, row.to_path),
  Lane: (row) => lane(headersOf(row).hop),
  Body: (row) => h("div.gist", link("message", { id: row.id }, gist(row) || "(no text)")),
  Trace: (row) => traceLink(row.trace_id),
};

export function lane(hop) {
  if (hop.error_code != null) return badge(plain(hop.error_code), "bad");
  if (hop.route === "tool" && hop.tool_name != null) return badge(plain(hop.tool_name), "blue");
  return hop.route != null && badge(plain(hop.route));
}

export default function messages(page) {
  const list = h("div.stack");
  const { limit = 100, from_path_prefix, correlation_id, body_kind } = page.query;
  // Only these three filters are applied after the scan. Without them, it can stop at a full page.
  const query = { scan_budget: from_path_prefix || correlation_id || body_kind ? MOST_SCANNED : limit, ...asked(page.query) };
  const load = async () => {
    const { messages: rows, next, scan_truncated: cut, scan_budget: budget } = await get("colony/messages", query);
    fill(
      list,
      cut && !next && notice("warn", `Only the latest ${number(budget)} messages were searched. Older ones may match too.`),
      h("section.card", table(COLUMNS, rows, "No message matches.")),
      logPages(page, "messages", next, rows.length > 0 && (next || !cut) && count(rows.length, "message")),
    );
  };
  // A log that scrolled by itself could not be read, so this page waits to be asked.
  const refresh = page.keep(load);
  page.show(
    heading("Messages", "One row for each arrival at a cell or hive, newest first.", button("Refresh", refresh)),
    filters(page, { ...SEARCH, ...Object.fromEntries(Object.entries(OTHERS).filter(([name]) => page.query[name])) }),
    list,
  );
}
