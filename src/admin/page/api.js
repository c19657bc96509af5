// The admin API: what it answers, and calling it with the token.

/**
 * @typedef {{allowed: number, denied: number}} Split
 * @typedef {Split & {unix_ms: number}} Point
 * @typedef {{domains: number, limits: number, loaded_at: string | null,
 *   last_error: {at: string, message: string} | null}} RuleState
 * @typedef {{kind: string, up: boolean, since: string | null, last_error: string | null, on_failure: string,
 *   buckets: number, evictions: number}} Store
 * @typedef {{version: string, time: string, shadow: boolean, rules: RuleState, store: Store, history: Point[]}} Status
 * @typedef {{domain: string, path: string, name: string | null, limit: string, source: string, per_second: Split,
 *   deny_share: number | null}} Limit
 * @typedef {{domain: string, descriptor: string, override?: string}} Question
 * @typedef {{diagnosis: string, cause: string | null}} Explanation
 * @typedef {Question & Explanation & {truncated: boolean}} Example
 * @typedef {{count: number, estimated: boolean, last_seen: string}} Counted
 * @typedef {Counted & Example & {rule: string, shadow: boolean}} Denied
 * @typedef {Counted & {examples: Example[]}} Unmatched
 * @typedef {{limit: string, capacity: number | null, remaining: number | null, seconds_until_token: number | null,
 *   seconds_until_full: number | null}} Balance
 * @typedef {{status: Status, rules: {matching: number, limits: Limit[]}, denied: {denied: Denied[]},
 *   unmatched: {unmatched: Unmatched[]}, explain: Explanation, inspect: {limits: Balance[], fallback: boolean}}} Answers
 */

const TIMEOUT_MS = 10_000;

/** The server answered, and said no. */
export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Keeps it until the tab closes. @param {string} token */
export function useToken(token) {
  sessionStorage.setItem("token", token);
}

/**
 * @template {keyof Answers} Route
 * @param {Route} route
 * @param {{query?: Record<string, string>, question?: Question}} [request]
 * @returns {Promise<Answers[Route]>}
 */
export async function call(route, { query, question } = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`api/${route}?${new URLSearchParams(query)}`, {
    method: question ? "POST" : "GET",
    headers: { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) },
    body: question && JSON.stringify(question),
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/** @param {unknown} error */
export function inWords(error) {
  return error instanceof Refusal ? error.message : "Spillway does not answer.";
}
