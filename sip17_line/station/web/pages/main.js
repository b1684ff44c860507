// The frame: which screen shows, the alarms above it, and the token.

import { api } from "./api.js";
import { complain, fill, h, redraw } from "./dom.js";
import history from "./history.js";
import live from "./live.js";
import models from "./models.js";
import report from "./report.js";
import review from "./review.js";
import { count, isOperator, moment, number } from "./shared.js";
import teach from "./teach.js";

// A screen draws itself into an element, and returns {tick(status), key(event)}, both optional.
const SCREENS = { live, review, history, teach, report, models };
const FEW_FILES = 25;  // So many wait in a watched folder that is keeping up.
const byId = (id) => document.getElementById(id);
let screen = null;
let locked = false;
let polling = Promise.resolve();

function show() {
  if (locked) return location.reload();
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
    h("div", h("strong", title), text && h("span", text)), since && h("small", `since ${moment(since)}`));
}

/** Green only while parts are arriving and being judged. */
function flowBanner({ state, last_frame: frame, last_part: part, last_outcome: last, reason }, alarms, backlog, hasCamera, isReady) {
  if (!isReady && !alarms.length) return banner("idle", "–", "Not ready: the camera gives no frames");
  if (state === "idle") return banner("idle", "–", frame ? `Paused: no frame since ${moment(frame)}` : "No frame has come yet");
  if (state === "no_parts" && hasCamera && !reason && last !== "empty") {
    return banner("idle", "–", part ? `Paused: no part since ${moment(part)}` : "No part has passed yet");
  }
  if (state === "no_parts") {
    return banner("warning", "!", `Frames arrive, but no part was judged${part ? ` since ${moment(part)}` : ""}`,
      reason ?? "They are empty.");
  }
  if (backlog) return banner("warning", "!", `${count(backlog, "file")} wait in the folder`, "The newest go first.");
  return !alarms.length && banner("calm", "✓", "Running, with no alarms");
}

function showStatus({ alarms, flow, backlog, waiting, version, model, camera, ready, role }) {
  const total = waiting.rejects + waiting.audits;
  Object.assign(byId("waiting"), { textContent: number(total), hidden: !total });
  Object.assign(byId("version"), { textContent: model ? `Model version ${version}` : "No model yet", title: model ?? "" });
  document.title = alarms.length ? `⚠ ${alarms[0].message}` : "Station";
  Object.assign(document.body.dataset, { flow: flow.state, role });
  byId("role").hidden = role !== "operator";
  const state = model ? flowBanner(flow, alarms, backlog > FEW_FILES ? backlog : 0, camera, ready)
    : banner("idle", "–", "No part is sorted yet", "Teach the parts, or upload an export on the Models page.");
  redraw(byId("alarms"), [alarms, state && state.textContent], () => [
    alarms.map(({ message, cause, since, recovering }) =>
      banner(recovering ? "warning" : "alarm", "⚠", message, cause, since)),
    state,
    alarms.length > 1 && h("a.more", { href: "#live" }, `and ${alarms.length - 1} more ›`),
  ]);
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
    if (isOperator() && location.hash === "#teach") return location.replace("#live");
    if (!(status.model || location.hash || isOperator())) return location.replace("#teach");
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

byId("role").onclick = askForToken;
addEventListener("hashchange", show);
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();  // It would tap again and again.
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
