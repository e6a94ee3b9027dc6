// How live turns score and what they cost, over time and by version of the graph.

import { get, search } from "../api.js";
import { ceiling, chart } from "../change/chart.js";
import { percent } from "../change/rehearsal.js";
import { h, morph, set } from "../dom.js";
import { cost, count, duration, moment, number } from "../format.js";
import { card, empty, heading, link, linkButton, notice, table, time } from "../widgets.js";
import { summarize } from "./mutations.js";

const SPANS = { hour: 3600, day: 86_400, week: 7 * 86_400, month: 30 * 86_400 };
const POINTS = 60;
const NARROWEST = 240;
const TONES = ["blue", "violet", "teal", "ochre", "pink"];

export default function scores(page) {
  const span = Object.hasOwn(SPANS, page.query.span) ? page.query.span : "day";
  const body = h("div.stack");
  const choice = (name) => set(linkButton("scores", { span: name }, name[0].toUpperCase() + name.slice(1)), { "aria-current": name === span && "true" });
  const about = "How the agents' live turns score and what they cost. Each change of the graph is marked.";
  const top = heading("Scores", about, h("div.group.spans", Object.keys(SPANS).map(choice)));
  page.show(top, body);

  let data = null;
  const draw = () => data && morph(body, view(...data, Math.max(NARROWEST, top.clientWidth - 2)));
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(top);
  const load = async () => {
    // The colony's clock says what "now" is.
    const { until } = await get("colony/scores", { step: SPANS.day });
    const from = (since) => get("colony/scores", { since, until, step: Math.ceil((until - since) / POINTS) });
    let found = await from(until - SPANS[span]);
    // A young colony's turns would huddle at the right edge.
    while (found.step > 1 && found.points[0]?.time > (found.since + until) / 2) found = await from(found.points[0].time);
    const { mutations } = await get("colony/mutations", { since: found.since, newest: true, limit: 1000 });
    data = [found, mutations.filter((row) => row.status === "committed")];
    draw();
  };
  page.keep(load, { on: ["mutation"], every: 15 });
}

function view({ since, until, step, points, versions, fault }, commits, width) {
  const broken = fault && notice("bad", `checks.py does not run: ${fault}`);
  if (!points.length) return [broken, h("section.card", empty("No agent has answered a turn in this time."))];
  const commitOf = new Map(commits.map((row) => [row.graph_version, row]));
  const at = (row) => row && (row.committed_at ?? row.created_at);
  const marks = commits.map((row) => ({
    time: Math.min(at(row), until),
    label: `v${row.graph_version}`,
    note: `v${row.graph_version}, ${moment(at(row))}: ${summarize(row)}`,
    href: `./mutations${search({ id: row.id })}`,
  }));
  // A step may hold two versions, and each belongs on its own side of the mark.
  const middle = ({ time, graph_version: version }) =>
    (Math.max(time, since, at(commitOf.get(version)) ?? 0) + Math.min(time + step, until, at(commitOf.get(version + 1)) ?? until)) / 2;
  const line = (name, tone, valueOf) => {
    const point = (one) => ({ time: middle(one), value: valueOf(one), note: `${count(one.turns, "turn")} at ${moment(middle(one))}` });
    return { name, tone, points: points.map(point).filter(({ value }) => value != null) };
  };
  const names = [...new Set(versions.flatMap((one) => Object.keys(one.checks)))].filter((name) => name !== "answered");
  const answered = ({ turns, errors }) => 1 - errors / turns;
  const perTurn = (one) => (one.cost ?? 0) / one.turns;
  const checks = [line("answered", "slate", answered), ...names.map((name, n) => line(name, TONES[n % TONES.length], (one) => one.checks[name]?.mean))];
  const frame = { width, since, until, marks };
  const costs = { ...frame, title: "Cost of a turn", top: ceiling(Math.max(...points.map(perTurn))), show: cost, series: [line("cost", "ochre", perTurn)] };
  const legend = h("div.keys", checks.map(({ name, tone }) => h(`code.${tone}`, name)), !names.length && h("small", "Add a checks.py to score more than this."));

  const change = (row) => (row ? h("div.gist", link("mutations", { id: row.id }, summarize(row))) : h("span.muted", "from before this time"));
  const columns = {
    Version: (one) => `v${one.graph_version}`,
    Since: (one) => commitOf.has(one.graph_version) && time(at(commitOf.get(one.graph_version))),
    Change: (one) => change(commitOf.get(one.graph_version)),
    "#Turns": (one) => number(one.turns),
    "#answered": (one) => percent(answered(one)),
    ...Object.fromEntries(names.map((name) => [`#${name}`, (one) => percent(one.checks[name]?.mean)])),
    "#Cost of a turn": (one) => cost(perTurn(one)),
    "#Time": (one) => duration(one.seconds * 1000),
  };
  const total = versions.reduce((sum, one) => sum + (one.cost ?? 0), 0);
  return [
    broken,
    card("Checks", legend, chart({ ...frame, title: "Checks", top: 1, show: percent, series: checks })),
    card("Cost of a turn", h("div.keys", h("small", `${cost(total)} in all`)), chart(costs)),
    card("By version", table(columns, versions.toReversed())),
  ];
}
