// The table of rules. The server filters, sorts and pages it, so the page holds one screenful however many there are.

/** @import { Limit } from "./api.js" */
import { call } from "./api.js";
import { fillTable, find, make, number, redraw } from "./view.js";

const PAGE_SIZE = 50;
const filter = find("filter", HTMLInputElement);
const [previous, next] = [find("previous", HTMLButtonElement), find("next", HTMLButtonElement)];
const headings = document.querySelectorAll("th[data-sort]");
let sort = "denied";
let offset = 0;
let newestRequest = 0;

/** @param {Limit} limit */
function row({ domain, name, path, limit, source, per_second: rates, deny_share: share }) {
  const rule = name ? [`${name} `, make("code", "faint", path)] : [make("code", "", path)];
  const file = Object.assign(make("td", "faint", source.slice(source.lastIndexOf("/") + 1)), { title: source });
  const tone = rates.denied > 0 ? "denied" : "faint";
  return [
    make("td", "", domain),
    make("td", "", ...rule),
    make("td", "", limit),
    file,
    make("td", `number ${rates.allowed > 0 ? "" : "faint"}`, number(rates.allowed)),
    make("td", `number ${tone}`, number(rates.denied)),
    make("td", `number ${tone}`, share === null ? "–" : `${number(share * 100)}%`),
  ];
}

/** @returns {Promise<void>} */
export async function showRules() {
  const request = ++newestRequest;
  const query = { filter: filter.value, sort, offset: String(offset), limit: String(PAGE_SIZE) };
  const { matching, limits } = await call("rules", { query });
  if (request !== newestRequest) return;
  if (offset > 0 && limits.length === 0) return turnTo(0);
  fillTable("rules", limits.map(row), filter.value ? "No rule matches the filter." : "No limits are loaded.");
  const range = `${number(offset + 1)}–${number(offset + limits.length)} of ${number(matching)}`;
  redraw("range", matching > 0 ? [range] : []);
  previous.hidden = next.hidden = matching <= PAGE_SIZE;
  previous.disabled = offset === 0;
  next.disabled = offset + PAGE_SIZE >= matching;
  for (const heading of headings) heading.ariaSort = heading.getAttribute("data-sort") === sort ? "descending" : null;
}

/** @param {number} start */
function turnTo(start) {
  offset = Math.max(0, start);
  return showRules();
}

filter.addEventListener("input", () => turnTo(0));
previous.addEventListener("click", () => turnTo(offset - PAGE_SIZE));
next.addEventListener("click", () => turnTo(offset + PAGE_SIZE));
for (const heading of headings) {
  heading.addEventListener("click", () => {
    sort = heading.getAttribute("data-sort") ?? sort;
    return turnTo(0);
  });
}
