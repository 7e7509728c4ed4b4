// The approvals and questions that wait, of all sessions.

import { call, on } from "./api.js";
import { button, coalesced, field, fill, h, pre } from "./dom.js";
import { known } from "./sessions.js";
import { t } from "./words.js";

/** @typedef {{question: string, options: {label: string, description?: string}[], multi_select: boolean}} Question */
/** @typedef {{toolName: string, permission: string, action: string, reason?: string}} Approval */
/** @typedef {{id: string, sessionId: string, cwd: string, request?: Approval, questions: Question[]}} Request */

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

/** A card that has just come or moved has not been read, and a click on it was meant for something else. */
const READING_MS = 600;

/** @type {Map<string, {card: HTMLElement, source: HTMLElement, request: Request, timer?: number}>} Each stays as it is, with what has been typed in it. */
const shown = new Map();

/** @param {{card: HTMLElement, timer?: number}} entry */
function pause(entry) {
  /** @param {boolean} disabled */
  const disable = (disabled) => entry.card.querySelectorAll("button").forEach((it) => (it.disabled = disabled));
  disable(true);
  clearTimeout(entry.timer);
  entry.timer = setTimeout(() => disable(false), READING_MS);
}

function describeSources() {
  for (const { card, source, request } of shown.values()) {
    const { sessionId, cwd } = request;
    const about = known.byId.get(sessionId);
    const isHere = [sessionId, about?.parent].some((id) => id && location.hash.includes(id));
    card.classList.toggle("elsewhere", !isHere);
    const name = about?.title || `${t("Session")} ${sessionId.slice(0, 8)}`;
    fill(source, !isHere && h("strong", {}, `${t("Another session")}: `), `${name} · ${cwd}`);
  }
}

const refresh = coalesced(async () => {
  /** @type {Request[]} */
  const waiting = await call("requests");
  const gone = [...shown].filter(([id]) => !waiting.some((it) => it.id === id));
  const added = waiting.filter((it) => !shown.has(it.id));
  for (const [id, { card }] of gone) {
    shown.delete(id);
    card.remove();
  }
  for (const request of added) {
    const source = h("a", { href: `#/session/${request.sessionId}`, class: "source" });
    const body = request.request ? approval(request.id, request.request) : form(request.id, request.questions);
    shown.set(request.id, { card: requests.appendChild(h("div", { class: "card request" }, source, ...body)), source, request });
  }
  if (gone.length + added.length > 0) shown.forEach(pause);
  describeSources();
  document.title = `${waiting.length ? `(${waiting.length}) ` : ""}dsh-host`;
}, 30);

on(["listed"], describeSources);
addEventListener("hashchange", describeSources);
on(["connected", "requests"], refresh);
