// How each part of a conversation looks.

import { call } from "./api.js";
import { follow, picture } from "./composer.js";
import { attempt, button, fill, folded, h, pre, prose } from "./dom.js";
import { choices } from "./sessions.js";
import { t } from "./words.js";

/** @typedef {{content: string, status: string}} Todo */
/**
 * Which fields it has depends on its kind.
 * @typedef {{seq: number, kind: string, text: string, html: string, reasoning: string | boolean, id: string,
 *   images: import("./composer.js").Picture[], name: string, subject: string, arguments: unknown, failed: boolean,
 *   diff?: string, todos: Todo[], turn: number, trouble?: string}} Item
 */

/** @type {(text: Node | string) => HTMLElement} */
export const thought = (text) => Object.assign(folded(t("Reasoning"), h("p", {}, text)), { className: "thought" });

/** @type {(todos: Todo[]) => HTMLElement} */
export const todoList = (todos) => h("ul", { class: "todos" }, ...todos.map(({ content, status }) => h("li", { class: status }, content)));

/** @type {(unified: string) => HTMLElement} */
function diff(unified) {
  /** @type {Record<string, string>} */
  const styles = { "+": "added", "-": "removed", "@": "place" };
  const lines = unified.replace(/\n$/, "").split("\n").map((line) => h("span", { class: styles[line[0]] }, `${line}\n`));
  return Object.assign(pre(...lines), { className: "diff" });
}

// What a program printed is shown without its colours.
// eslint-disable-next-line no-control-regex
const COLOURS = /\x1b\[[0-9;?]*[A-Za-z]/g;

/** @param {Item} begun */
export function toolCard(begun) {
  const body = h("div");
  const title = h("summary", {}, h("strong", {}, begun.name), h("code", {}, begun.subject));
  const element = h("details", { class: "tool running", open: true }, title, body);
  return {
    element,
    /** @param {string} tail */
    print: (tail) => void fill(body, pre(tail.replace(COLOURS, ""))),
    /** @param {Item} result */
    end({ failed, text, diff: change, images }) {
      const custom = !failed && choices.cards.includes(begun.name);
      element.className = failed ? "tool failed" : "tool";
      element.open = failed || custom || Boolean(change) || images.length > 0;
      // A call that was cut short has no other record of what it printed.
      const printed = text.startsWith("Error: ") && body.firstChild;
      const given = folded(t("Arguments"), pre(JSON.stringify(begun.arguments, null, 2)));
      fill(body, printed, change ? diff(change) : text && pre(text.replace(COLOURS, "")), ...images.map(picture), given);
      if (custom) attempt(async () => fill(body, prose(await call("card", { name: begun.name, arguments: begun.arguments, text })), given));
    },
  };
}

/** @type {(item: Item, session: string) => HTMLElement | undefined} For an item that never changes. */
export function settled(item, session) {
  const fork = async () => follow(await call("fork", { session, number: item.turn }));
  switch (item.kind) {
    case "user":
      return h("div", { class: "said" }, item.text, ...item.images.map(picture));
    case "reply":
      return item.html || item.reasoning ? h("div", {}, item.reasoning && thought(String(item.reasoning)), prose(item.html)) : undefined;
    case "note":
    case "retry":
      return h("p", { class: "note" }, item.text);
    case "todos":
      return todoList(item.todos);
    case "turn-end":
      return h("div", { class: "turn-end" }, item.trouble && h("p", { class: "trouble" }, t(item.trouble)), button(t("Fork from here"), fork, "quiet"));
  }
}
