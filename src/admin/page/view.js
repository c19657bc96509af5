// Building elements and writing numbers. Strings only ever become text nodes, never markup.

/** @typedef {Node | string} Content */

/**
 * @template {Element} Kind
 * @param {string} id @param {new () => Kind} kind
 */
export function find(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page has no #${id}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} className @param {...Content} content
 */
export function make(tag, className, ...content) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...content);
  return element;
}

/** Replaces an element's content, unless the reader is selecting, clicking or tabbing through it.
 * @param {string} id @param {Content[]} content */
export function redraw(id, content) {
  const element = find(id, Element);
  const selection = getSelection();
  const selecting = selection && !selection.isCollapsed && element.contains(selection.anchorNode);
  if (!selecting && !element.querySelector(":active, :focus-visible")) element.replaceChildren(...content);
}

/** @param {string} id @param {HTMLElement[][]} rows @param {string} whenEmpty */
export function fillTable(id, rows, whenEmpty) {
  const note = Object.assign(make("td", "faint", whenEmpty), { colSpan: 7 });
  redraw(id, (rows.length > 0 ? rows : [[note]]).map((cells) => make("tr", "", ...cells)));
}

/** Small numbers keep two digits, so that a trickle does not read as nothing. @param {number} value */
export function number(value) {
  return value.toLocaleString("en", value < 10 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });
}

/** @param {number} count @param {string} noun */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  const units = Object.entries({ d: 86_400, h: 3_600, min: 60 });
  const [unit, length] = units.find(([, length]) => seconds >= 2 * length) ?? ["s", 1];
  return `${Math.max(0, Math.round(seconds / length))} ${unit}`;
}

/** Both times are the server's, whose clock may differ from the reader's. @param {string} time @param {string} now */
export function ago(time, now) {
  const seconds = (Date.parse(now) - Date.parse(time)) / 1000;
  return seconds < 2 ? "just now" : `${duration(seconds)} ago`;
}
