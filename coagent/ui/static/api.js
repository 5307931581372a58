// Talks to the server. The URLs are relative, so each carries the token in the page's own path.

import { draw, load } from "./state.js";

const TOAST_MS = 6000;

export class Refused extends Error {}

async function request(url, options) {
  const response = await fetch(url, options);
  if (response.ok) return response.json();
  const isOurs = response.headers.get("content-type") === "application/json";
  const message = isOurs ? (await response.json()).error : await response.text();
  throw Object.assign(new Refused(message), { status: response.status });
}

export const read = (view, query = {}) => request(`read/${view}?${new URLSearchParams(query)}`);

/** Gives `{missing: why}` for what does not exist, or no longer does. */
export function readIfThere(view, query) {
  return read(view, query).catch((error) => {
    if (error.status === 404) return { missing: error.message };
    throw error;
  });
}

export const toasts = new Set();

/** A refusal stays until it is dismissed, since its form may be gone by then. */
export async function act(form, action) {
  if (form.get().busy) return;
  form.set({ busy: true });
  for (const toast of toasts) if (toast.form === form.key) toasts.delete(toast);
  try {
    const headers = { "content-type": "application/json" };
    tell((await request("act", { method: "POST", headers, body: JSON.stringify(action) })).message);
    form.clear();
  } catch (error) {
    const unsure = "The dashboard's server did not answer, so this may or may not have been done.";
    toasts.add({ message: error instanceof Refused ? error.message : unsure, failed: true, form: form.key });
    form.set({ busy: false });
  }
  draw();
  load();
}

export function tell(message) {
  const toast = { message };
  toasts.add(toast);
  setTimeout(() => dismiss(toast), TOAST_MS);
  draw();
}

export function dismiss(toast) {
  toasts.delete(toast);
  draw();
}

/** Calls back with true at each change, and with false when the server is lost. */
export function follow(callback) {
  let source;
  // A browser allows few connections to one server, so a hidden tab gives its own up.
  const connect = () => {
    source?.close();
    if (document.hidden) return;
    source = new EventSource("changes");
    source.onmessage = () => callback(true);
    source.onerror = () => callback(false);
  };
  document.addEventListener("visibilitychange", connect);
  connect();
}
