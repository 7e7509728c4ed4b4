// Asking the host, and hearing from it.

import { t } from "./words.js";

/** @typedef {{outcome: string, detail: string, milliseconds: number, at: number}} Reload */
/** @typedef {{type: string, sessionId?: string, item: import("./items.js").Item, callId: string, tail: string, error?: string, reload: Reload}} Update */

if (location.hash.startsWith("#key=")) {
  localStorage.setItem("key", location.hash.slice(5));
  history.replaceState(null, "", "/");
}

/** @type {(method: string) => string} */
const address = (method) => `/api/${method}?key=${encodeURIComponent(localStorage.getItem("key") ?? "")}`;

/** @type {(method: string, params?: unknown) => Promise<any>} */
export async function call(method, params = {}) {
  const request = { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(params) };
  const response = await fetch(address(method), request).catch(() => {
    throw Object.assign(new Error(t("The host cannot be reached.")), { offline: true });
  });
  const { ok, error } = response.ok ? await response.json() : { ok: null, error: await response.text() };
  if (error) throw new Error(error);
  return ok;
}

const updates = new EventTarget();

/** @type {(types: string[], hear: (update: Update) => unknown, signal?: AbortSignal) => void} */
export function on(types, hear, signal) {
  for (const type of types) {
    updates.addEventListener(type, (event) => hear(/** @type {CustomEvent} */ (event).detail), { signal });
  }
}

/** @type {(detail: {type: string}) => void} */
export const announce = (detail) => void updates.dispatchEvent(new CustomEvent(detail.type, { detail }));

/** After `connected`, nothing is missed, so whoever hears that asks for what came before. */
export function connect(delayMs = 20) {
  const socket = new WebSocket(address("feed"));
  socket.onopen = () => {
    delayMs = 20;
    announce({ type: "connected" });
  };
  socket.onmessage = ({ data }) => JSON.parse(data).forEach(announce);
  socket.onclose = () => {
    announce({ type: "disconnected" });
    setTimeout(() => connect(Math.min(delayMs * 3, 2000)), delayMs);
  };
}
