// The tables of denied and unmatched descriptors.

/** @import { Counted, Denied, Example, Unmatched } from "./api.js" */
import { Refusal, call } from "./api.js";
import { lookUp } from "./ask.js";
import { ago, fillTable, find, make, number } from "./view.js";

/** @param {Example} example @param {"inspect" | "explain"} action */
function descriptor(example, action) {
  const text = make("code", "", make("span", "faint", `${example.domain} `), example.descriptor);
  // What is left of a shortened descriptor would name another bucket.
  if (example.truncated) return make("p", "", text, make("span", "faint", "… (truncated)"));
  const button = Object.assign(make("button", "", text), { title: example.diagnosis });
  button.addEventListener("click", () => lookUp(example, action));
  return make("p", "", button);
}

/** @param {Counted} counted @param {string} now */
function countCells({ count, estimated, last_seen: lastSeen }, now) {
  return [make("td", "number", (estimated ? "≈ " : "") + number(count)), make("td", "number faint", ago(lastSeen, now))];
}

/** @param {Denied} denied @param {string} now */
function deniedRow(denied, now) {
  const rule = make("td", "", denied.rule, make("span", "faint", denied.shadow ? " (shadow)" : ""));
  return [make("td", "", descriptor(denied, "inspect")), rule, ...countCells(denied, now)];
}

/** The server quotes names in backticks. @param {string} text */
function withCode(text) {
  return text.split(/`([^`]*)`/).map((part, position) => (position % 2 === 1 ? make("code", "", part) : part));
}

/** Shows one example for each distinct cause. @param {Unmatched} unmatched @param {string} now */
function unmatchedRow(unmatched, now) {
  const byCause = new Map(unmatched.examples.toReversed().map((example) => [example.cause, example]));
  const examples = [...byCause].flatMap(([cause, example]) => [
    descriptor(example, "explain"),
    make("p", "faint", ...withCode(cause ?? "the rules now in force give it a limit")),
  ]);
  return [make("td", "", ...examples), ...countCells(unmatched, now)];
}

/** @param {string} now */
export async function showSightings(now) {
  const unlock = find("unlock", HTMLElement);
  try {
    const [{ denied }, { unmatched }] = await Promise.all([call("denied"), call("unmatched")]);
    fillTable("denied", denied.map((row) => deniedRow(row, now)), "Nothing was denied.");
    fillTable("unmatched", unmatched.map((row) => unmatchedRow(row, now)), "No descriptor went without a limit.");
    unlock.hidden = true;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    unlock.hidden = error.status !== 401;
    for (const table of ["denied", "unmatched"]) {
      fillTable(table, [], unlock.hidden ? error.message : "The admin token is missing or wrong.");
    }
  }
}
