// The approvals and questions that wait, of all sessions.

import { call, on } from "./api.js";
import { button, coalesced, field, h, pre } from "./dom.js";
import { t } from "./words.js";

/** @typedef {{question: string, options: {label: string, description?: string}[], multi_select: boolean}} Question */
/** @typedef {{toolName: string, permission: string, action: string, reason?: string}} Approval */
/** @typedef {{id: string, sessionId: string, request?: Approval, questions: Question[]}} Request */

export const requests = h("div", { class: "requests", "aria-live": "polite" });

/** @type {(id: string, asked: Approval) => HTMLElement[]} */
function approval(id, { toolName, permission, action, reason }) {
  const why = h("input", { placeholder: t("Why not (optional)"), "aria-label": t("Why not (optional)") });
  /** @type {(outcome: string, style?: string) => HTMLElement} */
  const choice = (outcome, style) => button(t(outcome), () => call("respond", { id, outcome, reason: why.value || null }), style);
  return [
    h("p", {}, h("strong", {}, toolName), ` ${t("needs")} `, h("code", {}, permission), reason && `: ${reason}`),
    pre(action),
    h("div", { class: "row" }, choice("allowed-once", "primary"), choice("allowed-for-session"), choice("allowed-for-workspace"), choice("rejected", "danger"), why),
  ];
}

/** @type {(id: string, questions: Question[]) => HTMLElement[]} */
function form(id, questions) {
  const groups = questions.map(({ question, options, multi_select: several }, at) => {
    const boxes = options.map(({ label, description }) =>
      h("label", { class: "option" }, h("input", { type: several ? "checkbox" : "radio", name: `${id}-${at}`, value: label }), label, h("small", {}, description)),
    );
    return h("fieldset", {}, h("legend", {}, question), ...boxes, field(t("In your own words"), h("input", { type: "text" })));
  });
  /** @type {(group: HTMLElement) => string[]} */
  const given = (group) => [...group.querySelectorAll("input")].filter((it) => it.checked || (it.type === "text" && it.value)).map((it) => it.value);
  const answer = button(t("Answer"), () => call("respond", { id, answers: groups.map(given) }), "primary");
  return [...groups, h("div", { class: "row" }, answer, button(t("Skip"), () => call("respond", { id })))];
}

/** @type {Map<string, HTMLElement>} Each stays as it is, with what has been typed in it. */
const shown = new Map();

const refresh = coalesced(async () => {
  /** @type {Request[]} */
  const waiting = await call("requests");
  for (const [id, card] of shown) {
    if (!waiting.some((it) => it.id === id) && shown.delete(id)) card.remove();
  }
  for (const { id, sessionId, request, questions } of waiting.filter((it) => !shown.has(it.id))) {
    const source = h("a", { href: `#/session/${sessionId}`, class: "source" }, `${t("Session")} ${sessionId.slice(0, 8)}`);
    shown.set(id, requests.appendChild(h("div", { class: "card request" }, source, ...(request ? approval(id, request) : form(id, questions)))));
  }
  document.title = `${waiting.length ? `(${waiting.length}) ` : ""}dsh-host`;
}, 30);

on(["connected", "requests"], refresh);
