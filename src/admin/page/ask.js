// The box that inspects or explains one descriptor.

/** @import { Balance, Question } from "./api.js" */
import { call, inWords } from "./api.js";
import { duration, find, make, number } from "./view.js";

const form = find("ask", HTMLFormElement);
const domain = find("domain", HTMLInputElement);
const descriptor = find("descriptor", HTMLInputElement);
const override = find("override", HTMLInputElement);
let newestRequest = 0;

/** @param {Balance} balance */
function balanceLine({ limit, capacity, remaining, seconds_until_token: token, seconds_until_full: full }) {
  if (capacity === null || remaining === null) return make("p", "", limit);
  const owed = remaining < 0 ? ` and ${number(-remaining)} owed` : "";
  const left = `${number(Math.max(0, remaining))} of ${number(capacity)} left${owed}`;
  const waits = (token ? `, next token in ${duration(token)}` : "") + (full ? `, full in ${duration(full)}` : "");
  return make("p", "", make("b", remaining > 0 ? "" : "denied", left), waits, make("span", "faint", ` · ${limit}`));
}

/** @param {Question} question @param {string | undefined} action */
async function answer(question, action) {
  if (action === "explain") return [make("pre", "", (await call("explain", { question })).diagnosis)];
  const { limits, fallback } = await call("inspect", { question });
  const caveat = make("p", "denied", "Redis is unavailable, so these are this replica's own counts.");
  return [...limits.map(balanceLine), ...(fallback ? [caveat] : [])];
}

/** @param {Question} question @param {"inspect" | "explain"} action */
export function lookUp(question, action) {
  [domain.value, descriptor.value, override.value] = [question.domain, question.descriptor, question.override ?? ""];
  descriptor.focus();
  form.requestSubmit(find(action, HTMLButtonElement));
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const request = ++newestRequest;
  const question = { domain: domain.value, descriptor: descriptor.value, override: override.value || undefined };
  const content = await answer(question, event.submitter?.id).catch((error) => [make("pre", "", inWords(error))]);
  if (request === newestRequest) find("answer", Element).replaceChildren(...content);
});
