// Talking to the station.

import { complain, pause } from "./dom.js";

export const SILENT = "The station does not answer.";
const PATIENCE = 5000;

/** Asks the station. With a body it posts. It throws an error that has the station's words. */
export async function api(path, body, method = body === undefined ? "GET" : "POST") {
  const isFile = body instanceof Blob;
  const headers = { "X-Sip17-Page": "1", "Content-Type": isFile ? "application/zip" : "application/json" };
  const request = isFile ? { body } : { body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE) };
  let response, text;
  try {
    response = await fetch(`v1/${path}`, { method, headers, ...request });
    text = await response.text();
  } catch {
    throw new Error(SILENT);
  }
  const answer = text && response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null;
  if (response.ok) return answer;
  if (!answer && response.status > 501) throw new Error(SILENT);  // A proxy speaks for it.
  const detail = answer?.detail ?? `The station failed with status ${response.status}.`;
  throw Object.assign(new Error(detail), { status: response.status });
}

/** Sends a change that is safe to repeat, until the station has said yes or no. */
export async function insist(...request) {
  for (;;) {
    try {
      const answer = await api(...request);
      complain(null);
      return answer;
    } catch (error) {
      if (error.status) throw error;
      complain(new Error("No answer yet, so it is not known whether that was saved. Trying again…"));
      await pause(1000);
    }
  }
}

/** Saves an answer for some parts under a key of its own, and returns it as it was saved. */
export function label(ids, answer, replaces = []) {
  const key = crypto.getRandomValues(new Uint32Array(3)).join("-");
  return insist("labels", { ids, key, replaces, ...answer });
}

/** Takes back what one save has labelled, and returns the parts that now have no label. */
export async function unlabel(ids, key) {
  const undone = (await insist("labels/undo", { ids, key })).ids;
  if (undone.length < ids.length) complain(new Error("Someone has changed a label since, and theirs stays."));
  return undone;
}
