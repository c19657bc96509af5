// The state of the rules and the store, with an alert for whatever is wrong.

/** @import { Status } from "./api.js" */
import { ago, counted, make, redraw } from "./view.js";

/** @type {Record<string, string>} */
const WITHOUT_STORE = {
  local: "This replica is limiting by its own counts.",
  allow: "Every call is allowed.",
  deny: "Every call that has a limit is denied.",
  error: "Calls get an error, so Envoy's failure mode decides.",
};

/** @param {string} summary @param {string | null} [detail] */
function warning(summary, detail) {
  return make("div", "alert", make("p", "", summary), make("pre", "", detail ?? ""));
}

/** @param {Status} status */
export function showStatus({ version, time, shadow, rules, store }) {
  const loaded = rules.loaded_at ? `loaded ${ago(rules.loaded_at, time)}` : "waiting for rules";
  const evicted = store.evictions > 0 ? `, ${counted(store.evictions, "eviction")}` : "";
  const inMemory = `${counted(store.buckets, "bucket")} in memory${evicted}`;
  const held = store.kind === "memory" ? inMemory : `${store.kind} is ${store.up ? "up" : "down"}`;
  const limits = `${counted(rules.limits, "limit")} in ${counted(rules.domains, "domain")}`;
  redraw("state", [`${limits}, ${loaded} · ${held} · v${version}`]);

  const alerts = [];
  if (rules.last_error) {
    const summary = `New rules were refused ${ago(rules.last_error.at, time)}. The last good ones stay in force.`;
    alerts.push(warning(summary, rules.last_error.message));
  }
  if (!store.up) {
    const summary = `Redis became unavailable ${ago(store.since ?? time, time)}. ${WITHOUT_STORE[store.on_failure]}`;
    alerts.push(warning(summary, store.last_error));
  }
  if (shadow) alerts.push(warning("Shadow mode: every call is allowed. The tables show what would be denied."));
  redraw("alerts", alerts);
}
