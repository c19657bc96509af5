// The plot of allowed against denied calls.

/** @import { Point } from "./api.js" */
import { find, make, number, redraw } from "./view.js";

const SERIES = /** @type {const} */ (["allowed", "denied"]);
const MARGIN = { left: 48, right: 2, top: 8, bottom: 22 };
const MINUTE_MS = 60_000;

/** @param {string} tag @param {Record<string, string | number>} attributes @param {string} [text] */
function shape(tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.textContent = text;
  return element;
}

/** A round number, with a round half, at or above `peak`. @param {number} peak */
function ceiling(peak) {
  const power = 10 ** Math.floor(Math.log10(peak));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= peak) ?? 10);
}

/** @param {Point[]} history */
export function showPlot(history) {
  const [first, last] = [history.at(0), history.at(-1)];
  if (!first || !last) return;
  const { width, height } = find("plot", Element).getBoundingClientRect();
  const span = Math.max(last.unix_ms - first.unix_ms, MINUTE_MS);
  const top = ceiling(Math.max(2, ...history.flatMap((point) => [point.allowed, point.denied])));
  /** @param {number} time */
  const x = (time) => width - MARGIN.right - ((last.unix_ms - time) / span) * (width - MARGIN.left - MARGIN.right);
  /** @param {number} rate */
  const y = (rate) => MARGIN.top + (1 - rate / top) * (height - MARGIN.top - MARGIN.bottom);

  const grid = [0, top / 2, top].flatMap((rate) => [
    shape("line", { x1: MARGIN.left, x2: width, y1: y(rate), y2: y(rate) }),
    shape("text", { x: MARGIN.left - 8, y: y(rate) + 4, "text-anchor": "end" },
      rate.toLocaleString("en", { notation: "compact" })),
  ]);
  const step = span > 2 * MINUTE_MS ? MINUTE_MS : MINUTE_MS / 4;
  const latest = last.unix_ms - (last.unix_ms % step);
  const times = Array.from({ length: 9 }, (_, back) => latest - back * step)
    .filter((time) => x(time) > MARGIN.left && x(time) < width - 30)
    .map((time) => shape("text", { x: x(time), y: height - 4, "text-anchor": "middle" },
      new Date(time).toLocaleTimeString("en-GB")));
  const lines = SERIES.flatMap((name) => {
    const points = history.map((point) => `${x(point.unix_ms)},${y(point[name])}`).join(" ");
    const area = `${x(first.unix_ms)},${y(0)} ${points} ${x(last.unix_ms)},${y(0)}`;
    return [shape("polygon", { class: name, points: area }), shape("polyline", { class: name, points })];
  });
  redraw("plot", [...grid, ...times, ...lines]);
  redraw("legend", SERIES.map((name) => make("span", name, `${number(last[name])} ${name}`)));
}
