// Values over time, with a mark at each change of the graph.

import { svg } from "../dom.js";

const HEIGHT = 210;
const MARGIN = { left: 58, right: 14, top: 26, bottom: 24 };
const LABEL_WIDTH = 34;
const TICK_SECONDS = [5, 15, 60, 300, 600, 900, 1800, 3600, 3 * 3600, 6 * 3600, 43_200, 86_400, 2 * 86_400, 7 * 86_400, 14 * 86_400];

/** The least of 1, 2, 4 and 10 times a power of ten that reaches `value`. */
export function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return [1, 2, 4, 10].map((n) => n * unit).find((top) => top >= value);
}

/**
 * `series` is `[{name, tone, points: [{time, value, note}]}]`, and `marks` is
 * `[{time, label, note, href}]`. `show` writes a value.
 */
export function chart({ title, width, since, until, top, show, series, marks }) {
  const [right, bottom] = [width - MARGIN.right, HEIGHT - MARGIN.bottom];
  const x = (time) => +(MARGIN.left + ((time - since) / (until - since)) * (right - MARGIN.left)).toFixed(1);
  const y = (value) => +(bottom - (value / top) * (bottom - MARGIN.top)).toFixed(1);

  const level = (value) => [
    svg("path.grid", { d: `M${MARGIN.left} ${y(value)}H${right}` }),
    svg("text.end", { x: MARGIN.left - 8, y: y(value) + 4 }, show(value)),
  ];
  const every = TICK_SECONDS.find((seconds) => x(since + seconds) - x(since) > 72) ?? TICK_SECONDS.at(-1);
  const format = every < 86_400 ? { hour: "2-digit", minute: "2-digit", second: every < 60 ? "2-digit" : undefined, hourCycle: "h23" } : { month: "short", day: "numeric" };
  const zone = new Date().getTimezoneOffset() * 60;
  const ticks = [];
  for (let time = Math.ceil((since - zone) / every) * every + zone; x(time) < right - 12; time += every) {
    ticks.push(svg("text", { x: x(time), y: HEIGHT - 6 }, new Date(time * 1000).toLocaleString(undefined, format)));
  }

  // Where marks crowd, the newest has the label.
  let labelled = Infinity;
  const mark = ({ time, label, note, href }) => {
    const room = labelled - x(time) >= LABEL_WIDTH;
    if (room) labelled = x(time);
    const stroke = svg("path", { d: `M${x(time)} ${MARGIN.top - 6}V${bottom}` });
    return svg("a.mark", { href, tabindex: -1 }, svg("title", note), stroke, room && svg("text", { x: x(time), y: 13 }, label));
  };
  // A line steps at a mark. A slope would show the effect of a change before the change.
  const corners = (point, n, all) => {
    const cut = n > 0 && marks.findLast(({ time }) => all[n - 1].time < time && time <= point.time);
    return cut ? [{ ...all[n - 1], time: cut.time }, { ...point, time: cut.time }, point] : [point];
  };
  const line = ({ name, tone, points }) =>
    svg(
      `g.series.${tone}`,
      { "data-name": name },
      svg("polyline", { points: points.flatMap(corners).map(({ time, value }) => `${x(time)},${y(value)}`).join(" ") }),
      points.map(({ time, value, note }) => svg("circle", { cx: x(time), cy: y(value), r: 3 }, svg("title", `${name}: ${show(value)}, ${note}`))),
    );
  const parts = [[0, top / 2, top].map(level), ticks, marks.toReversed().map(mark), series.map(line)];
  return svg("svg.chart", { viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": title }, parts);
}
