// The dead letters in pages, and beside them the chosen one.

import { get, may } from "../api.js";
import { fill, h, morph, set, whenChanged } from "../dom.js";
import { count, number } from "../format.js";
import { MOST_AT_ONCE, REDRIVE, redrive, showLetter } from "../letters.js";
import { badge, button, empty, filters, heading, linkButton, table, time, traceLink } from "../widgets.js";

const COLUMNS = {
  Time: (letter) => time(letter.created_at),
  Cause: (letter) => h("span.line", badge(letter.error_code, "bad"), letter.failure && badge(letter.failure.error_code)),
  From: (letter) => h("code", letter.sender_path),
  To: (letter) => letter.error_code !== "no_route" && h("code", letter.resolved_target),
  Trace: (letter) => traceLink(letter.trace_id),
};

export default function deadLetters(page) {
  const { error_code, trace_id, text } = page.query;
  const wanted = { error_code, trace_id, text };
  const [limit, offset] = [Math.min(Number(page.query.limit) || 100, MOST_AT_ONCE), Number(page.query.offset) || 0];
  const [all, report, list, pages] = [h("div.actions"), h("div.stack"), h("section.card"), h("div.actions")];
  const detail = h("aside.card.padded.stack.detail", { hidden: true });
  page.show(
    heading("Dead letters", "Messages that could not go on. A redrive sends one on from where it died.", all),
    filters(page, { text: "Text or id", error_code: "Cause", ...(trace_id && { trace_id: "Trace id" }) }),
    report,
    pages,
    h("div.master", list, detail),
  );

  const redriven = (outcome) => {
    fill(report, outcome.report).scrollIntoView({ block: "nearest" });
    page.remember({ id: outcome.died[0]?.id });
    refresh();
  };
  const redriveAll = (input) => async () => {
    const found = new Map();
    for (let more = true, skip = 0; more; skip += MOST_AT_ONCE) {
      const { dead_letters: letters } = await get("colony/dead_letters", { ...wanted, since: 0, limit: MOST_AT_ONCE, offset: skip });
      for (const letter of letters) if (!input || letter.failure) found.set(letter.id, letter);
      more = letters.length === MOST_AT_ONCE;
    }
    const what = input ? `Run the input of ${count(found.size, "letter")} again?` : `Redrive ${count(found.size, "letter")}?`;
    if (confirm(`${what} Cells will act on them.`)) redriven(await redrive([...found.values()], { input }));
  };

  let version;
  const showDetail = whenChanged((letter, id) => {
    const gone = id && empty(`Dead letter ${id} is gone. It has been redriven or removed.`);
    fill(set(detail, { hidden: !letter && !id }), letter ? showLetter(letter, redriven) : gone);
  });
  const choose = (letter, id = letter?.id) => {
    page.remember({ id });
    for (const row of list.querySelectorAll("tr[data-id]")) set(row, { "aria-current": row.dataset.id === String(id) && "true" });
    showDetail(letter, id && String(id), version);
  };
  const clickable = (letter) => ({
    "data-id": letter.id,
    "data-key": letter.id,
    tabindex: 0,
    onclick: () => choose(letter),
    onkeydown: (event) => event.key === "Enter" && choose(letter),
  });
  const draw = whenChanged((letters, total) => {
    const from = (skip, label) => linkButton("dead_letters", { ...page.query, id: null, offset: Math.max(0, skip) || null }, label);
    const failures = letters.some((letter) => letter.failure);
    const bulk = [failures && button("Run all inputs again", redriveAll(true)), button(`Redrive all ${number(total)}`, redriveAll(false))];
    const range = letters.length < total && letters.length > 0 && `${number(offset + 1)} to ${number(offset + letters.length)} of `;
    morph(all, total > 1 && may(REDRIVE) && bulk);
    morph(pages, total > 0 && h("span.muted", range, count(total, "dead letter")), offset > 0 && from(offset - limit, "Newer"), offset + limit < total && from(offset + limit, "Older"));
    morph(list, table(COLUMNS, letters, total || error_code || trace_id || text ? "No dead letter matches." : "No dead letters.", clickable));
  });
  const load = async () => {
    const { id } = page.query;
    const { dead_letters: letters, total } = await get("colony/dead_letters", { ...wanted, limit, offset, total: true });
    const listed = letters.find((letter) => String(letter.id) === String(id));
    const chosen = id ? (listed ?? (await get("colony/dead_letters", { id })).dead_letters[0]) : letters[0];
    draw(letters, total);
    if (id === page.query.id) choose(chosen, id || chosen?.id);
  };
  // After a mutation, other edges may fire.
  page.on("mutation", (event) => (version = event.graph_version ?? version));
  const refresh = page.keep(load, { on: ["dead_letter", "mutation"], every: 5 });
}
