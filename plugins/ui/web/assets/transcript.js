// A run of items, in order. A reply that streams is replaced by the whole one.

import { call } from "./api.js";
import { coalesced, fill, h, prose } from "./dom.js";
import { settled, thought, toolCard } from "./items.js";

function stream() {
  const [reasoning, done, open] = [h("span"), h("div"), h("div")];
  const element = h("div", { class: "streaming" }, done, open);
  let text = "";
  const render = coalesced(async () => {
    const parts = await call("markdown", text);
    text = text.slice(parts.used);
    if (parts.done) done.append(prose(parts.done));
    fill(open, prose(parts.open));
  }, 50);
  /** @param {import("./items.js").Item} delta */
  function add(delta) {
    if (!delta.reasoning) {
      text += delta.text;
      return void queueMicrotask(render);
    }
    if (!reasoning.firstChild) element.prepend(thought(reasoning));
    reasoning.append(delta.text);
  }
  return { element, add };
}

/** @param {string} session */
export function transcript(session) {
  const element = h("div", { class: "items" });
  /** @type {Map<string, ReturnType<typeof toolCard>>} */
  const calls = new Map();
  /** @type {ReturnType<typeof stream> | undefined} */
  let streaming;

  /** @param {import("./items.js").Item} item */
  function add(item) {
    if (item.kind === "delta") {
      if (!streaming) element.append((streaming = stream()).element);
      return streaming.add(item);
    }
    if (["reply", "retry", "turn-end"].includes(item.kind)) {
      streaming?.element.remove();
      streaming = undefined;
    }
    if (item.kind === "result") {
      calls.get(item.id)?.end(item);
      return void calls.delete(item.id);
    }
    const card = item.kind === "call" && item.name !== "todo_write" ? toolCard(item) : undefined;
    if (card) calls.set(item.id, card);
    const shown = card?.element ?? settled(item, session);
    if (shown) element.append(shown);
  }
  return { element, add, calls };
}
