// One session. What it shows is the end of the log, and then each item that follows that.

import { call, on } from "./api.js";
import { composer, picturesOf, textOf } from "./composer.js";
import { attempt, button, coalesced, field, fill, h } from "./dom.js";
import { todoList } from "./items.js";
import { requests } from "./requests.js";
import { known } from "./sessions.js";
import { transcript } from "./transcript.js";
import { t } from "./words.js";

/** @typedef {import("./items.js").Item} Item */

/** @type {(session: string, signal: AbortSignal) => {element: HTMLElement, loaded: Promise<void>}} */
function history(session, signal) {
  const column = h("div", { class: "column" });
  const element = h("div", { class: "scroller", tabindex: 0, role: "log", "aria-live": "off", "aria-label": t("Conversation") }, column);
  let [shown, next, following, top] = [transcript(session), 0, true, 0];
  /** @type {Item[] | undefined} What comes while the end of the log is being fetched. */
  let early;
  element.onscroll = () => {
    following = element.scrollHeight - element.scrollTop - element.clientHeight < 40 || (following && element.scrollTop >= top);
    top = element.scrollTop;
  };
  const sizes = new ResizeObserver(() => following && element.scrollTo(0, element.scrollHeight));
  [column, element].forEach((it) => sizes.observe(it));

  /** @type {(before: number | null) => HTMLElement | false} */
  function earlier(before) {
    const more = button(t("Show earlier"), async () => {
      more.disabled = true;
      const [page, part] = [await call("page", { session, number: before }).finally(() => (more.disabled = false)), transcript(session)];
      page.items.forEach(part.add);
      following = false;
      more.replaceWith(earlier(page.earlier) || "", part.element);
    });
    return before !== null && more;
  }

  /** @param {Item} item */
  const add = (item) => item.seq >= next && (shown.add(item), (next = item.seq + 1));
  async function load() {
    const meanwhile = /** @type {Item[]} */ (early = []);
    const page = await call("page", { session });
    if (early !== meanwhile) return;
    [shown, next, early] = [transcript(session), page.next, undefined];
    page.items.forEach(shown.add);
    meanwhile.forEach(add);
    fill(column, earlier(page.earlier), shown.element);
  }
  on(["item"], ({ sessionId, item }) => sessionId === session && (early ? early.push(item) : add(item)), signal);
  on(["output"], ({ sessionId, callId, tail }) => sessionId === session && shown.calls.get(callId)?.print(tail), signal);
  on(["connected"], () => attempt(load), signal);
  return { element, loaded: attempt(load) };
}

/** @type {(name: string, stored: () => void) => HTMLElement} */
function keyForm(name, stored) {
  const value = h("input", { type: "password", autocomplete: "off" });
  const store = () => call("secret", { name, value: value.value.trim() }).then(stored);
  return h("form", { class: "card row", onsubmit: (event) => event.preventDefault() }, field(`${t("The model needs a key")}: ${name}`, value), button(t("Store"), store, "primary"));
}

/** @type {(session: string, signal: AbortSignal) => Promise<HTMLElement>} */
export async function conversation(session, signal) {
  const [title, facts, relatives, key, waiting] = [h("h1"), h("div", { class: "chips" }), h("div", { class: "chips" }), h("div"), h("div", { class: "waiting" })];
  const [past, writing] = [history(session, signal), composer(session)];

  /** @param {[string, import("./composer.js").Message]} queued */
  function queuedLine([queue, message]) {
    const withdraw = () => call("withdraw", { session, name: message.id });
    const count = picturesOf(message).length;
    const label = h("strong", {}, t(queue === "next-step" ? "Steers the next step:" : "Queued:"));
    const text = h("p", { title: textOf(message) }, label, ` ${textOf(message)}`, count > 0 && ` (${t("Pictures")}: ${count})`);
    const edit = button(t("Edit"), async () => writing.takeBack(await withdraw()), "quiet");
    return h("div", { class: "queued" }, text, edit, button(t("Discard"), withdraw, "quiet"));
  }

  const refresh = coalesced(async () => {
    const { glance, running, queued, granted } = await call("overview", { session });
    writing.setRunning(running);
    const { model, loopName, mode, contextTokens, contextWindow, cost, estimated, todos, missingKey, cwd } = glance;
    const context = contextWindow ? `${Math.round((100 * contextTokens) / contextWindow)}%` : contextTokens;
    const price = cost !== null && `${estimated ? "~" : ""}$${cost.toFixed(3)}`;
    const chips = [cwd, `${model.provider}/${model.model}`, loopName, t(mode), ...granted, `${t("Context")} ${context}`, price];
    fill(facts, ...chips.map((text) => text && h("span", { class: text === t("danger-full-access") && "trouble" }, text)));
    if (Boolean(missingKey) !== Boolean(key.firstChild)) fill(key, missingKey && keyForm(missingKey, refresh));
    fill(
      waiting,
      running && h("p", { class: "working" }, t("Working")),
      running && todos.length > 0 && todoList(todos.filter((/** @type {{status: string}} */ it) => it.status !== "completed").slice(0, 3)),
      ...queued.map(queuedLine),
    );
  });

  function describe() {
    const own = known.byId.get(session);
    /** @type {(id: string, text: string) => HTMLElement} */
    const link = (id, text) => h("a", { href: `#/session/${id}`, class: known.running.includes(id) && "working" }, text);
    const children = [...known.byId.values()].filter((it) => it.parent === session).slice(0, 12);
    fill(title, own?.title || `${t("Session")} ${session.slice(0, 8)}`);
    fill(relatives, own?.parent && link(own.parent, `↑ ${t("Parent")}`), ...children.map((it) => link(it.id, `${t("Subagent")}: ${it.title}`)));
  }

  on(["overview", "status"], ({ sessionId }) => sessionId === session && refresh(), signal);
  on(["connected", "reloaded"], refresh, signal);
  on(["listed"], describe, signal);
  describe();
  refresh();
  await past.loaded;
  const head = h("div", { class: "head" }, h("div", { class: "row" }, title, h("a", { href: `#/inspect/${session}` }, t("Inspector"))), facts, relatives);
  return h("div", { class: "conversation" }, head, past.element, h("div", { class: "column foot" }, requests, key, waiting, writing.element));
}
