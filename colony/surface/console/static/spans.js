// The rows of a trace as spans in time, in the order of their tree.

import { headersOf, millisecond } from "./format.js";

const USAGE = ["cost", "tokens_prompt", "tokens_completion"];

/**
 * A span starts when a message arrives and ends when its receiver last emitted in answer. One for
 * a dead letter has `letter` in place of `row`. Only a branching deepens the `depth`.
 */
export function spansOf(rows, letters) {
  const spans = [
    ...rows.map((row) => ({ row, id: row.id, hop: headersOf(row).hop, start: millisecond(row.id, row.created_at) })),
    ...letters.map((letter) => ({ letter, id: `dead-${letter.id}`, start: millisecond(letter.message_id, letter.created_at) })),
  ].map((span) => ({ ...span, children: [] }));
  const byId = new Map(spans.map((span) => [span.id, span]));

  // The log has no row for a message that died, so what follows from one is placed by its sender.
  const atSender = (path, { start }, before) =>
    spans.slice(0, before).findLast((other) => other.row?.to_path === path && other.start <= start);
  const roots = [];
  spans.forEach((span, n) => {
    const { row, letter } = span;
    const parent = row
      ? (byId.get(row.parent_message_id) ?? atSender(row.from_path, span, n))
      : (byId.get(letter.message_id) ?? atSender(letter.sender_path, span, n));
    span.returns = Boolean(row) && parent?.row?.from_path === row.to_path && parent.row.to_path === row.from_path;
    (parent?.children ?? roots).push(span);
  });

  const ordered = [];
  const pending = roots.toReversed().map((span) => [span, 0]);
  while (pending.length) {
    const [span, depth] = pending.pop();
    const emitted = span.children.filter(({ row }) => row?.reply_to === span.row.to_path);
    const end = Math.max(span.start, ...span.children.map((child) => child.start));
    ordered.push(Object.assign(span, { depth, end, ...usage(emitted) }));
    const below = depth + (span.children.length > 1);
    pending.push(...span.children.toReversed().map((child) => [child, below]));
  }
  return ordered;
}

/** An answer that takes several edges is logged once for each, and is paid for once. */
function usage(emitted) {
  const amounts = emitted.map(({ hop }) => USAGE.map((key) => (typeof hop[key] === "number" ? hop[key] : 0)));
  const calls = [...new Map(amounts.map((call) => [String(call), call])).values()];
  const [cost, prompt, completion] = USAGE.map((_, n) => calls.reduce((sum, call) => sum + call[n], 0));
  return { cost, tokens: prompt + completion };
}
