// Keeps the page up to date while it is in view.

import { call, inWords, useToken } from "./api.js";
import { showPlot } from "./plot.js";
import { showRules } from "./rules.js";
import { showSightings } from "./sightings.js";
import { showStatus } from "./status.js";
import { find } from "./view.js";

const REFRESH_MS = 1_000;
const trouble = find("trouble", HTMLElement);

async function refresh() {
  try {
    const status = await call("status");
    showStatus(status);
    showPlot(status.history);
    await Promise.all([showRules(), showSightings(status.time)]);
    trouble.hidden = true;
  } catch (error) {
    trouble.textContent = `${inWords(error)} What is shown may be out of date.`;
    trouble.hidden = false;
  }
  document.body.classList.toggle("stale", !trouble.hidden);
}

async function keepFresh() {
  await refresh();
  // A tab that is out of view gets no frames, and so asks nothing of the server.
  setTimeout(() => requestAnimationFrame(keepFresh), REFRESH_MS);
}

find("unlock", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const token = find("token", HTMLInputElement);
  useToken(token.value.trim());
  token.value = "";
});

await keepFresh();
