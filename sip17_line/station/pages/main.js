// The frame: which screen shows, the alarms above it, and the token.

import history from "./history.js";
import live from "./live.js";
import models from "./models.js";
import review from "./review.js";
import { api, clock, complain, fill, h, number, redraw } from "./shared.js";

// A screen draws itself into an element, and returns {tick(status), key(event)}, both optional.
const SCREENS = { live, review, history, models };
const byId = (id) => document.getElementById(id);
let screen = null;
let locked = false;
let polling = Promise.resolve();

function show() {
  if (locked) return;
  const wanted = location.hash.slice(1);
  const page = Object.hasOwn(SCREENS, wanted) ? wanted : "live";
  document.body.dataset.page = page;
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.hash === `#${page}` ? "page" : "false");
  }
  for (const open of document.querySelectorAll("dialog")) open.close();
  const root = h(`div.${page}`);
  fill(document.querySelector("main"), root);
  screen = SCREENS[page](root, refresh);
  refresh();
}

function banner(kind, sign, title, text, since) {
  return h(`div.banner.${kind}`, h("b", { "aria-hidden": "true" }, sign),
    h("div", h("strong", title), text && h("span", text)), since && h("small", `since ${clock(since)}`));
}

function showStatus({ alarms, waiting, version, model }) {
  const total = waiting.rejects + waiting.audits;
  Object.assign(byId("waiting"), { textContent: number(total), hidden: !total });
  Object.assign(byId("version"), { textContent: `Model version ${version}`, title: model });
  document.title = alarms.length ? `⚠ ${alarms[0].message}` : "Station";
  redraw(byId("alarms"), alarms, () => alarms.length
    ? alarms.map((alarm) => banner("alarm", "⚠", alarm.message, alarm.cause, alarm.since))
    : banner("calm", "✓", "No alarms"));
}

function askForToken() {
  locked = true;
  const token = h("input", { type: "password", required: true, autocomplete: "current-password" });
  const onsubmit = (event) => {
    event.preventDefault();
    api("session", { token: token.value }).then(() => location.reload(), complain);
  };
  fill(document.querySelector("main"), h("form.card.login", { onsubmit },
    h("h2", "This station needs its token"), h("label", "Token", token), h("button.primary", "Open")));
  token.focus();
}

async function poll() {
  if (locked) return;
  try {
    const status = await api("status");
    showStatus(status);
    await screen.tick?.(status);
    document.body.classList.remove("stale");
  } catch (error) {
    if (error.status === 401) return askForToken();
    document.body.classList.add("stale");
    redraw(byId("alarms"), error.message, () =>
      banner("alarm", "⚠", error.message, "What you see is old. This page keeps trying."));
  }
}

/** Polls once, after any poll that is under way. */
function refresh() {
  return (polling = polling.then(poll));
}

addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  const busy = document.querySelector("dialog[open]") || event.target.matches("input, select");
  if (!(busy || locked || event.repeat || event.ctrlKey || event.metaKey || event.altKey)) {
    screen.key?.(event);
  }
});
show();
(async function keepPolling() {
  if (!document.hidden) await refresh();
  setTimeout(keepPolling, 700);
})();
