// The list of sessions, and the start of a new one.

import { announce, call, on } from "./api.js";
import { composer } from "./composer.js";
import { coalesced, field, fill, h } from "./dom.js";
import { ago, t } from "./words.js";

/** @typedef {{id: string, title: string, cwd: string, updatedAt: number, parent?: string}} Summary */

/** @type {{cwd: string, models: string[], sandbox: string, modes: string[], panels: string[], cards: string[]}} */
export const choices = { cwd: "", models: [], sandbox: "", modes: [], panels: [], cards: [] };

/** @type {{byId: Map<string, Summary>, running: string[]}} */
export const known = { byId: new Map(), running: [] };

export function sessionList() {
  const list = h("ul", { class: "sessions" });
  /** @type {Summary[]} */
  let found = [];
  /** @type {(session: Summary) => HTMLElement} */
  const entry = ({ id, title, cwd, updatedAt }) => {
    const about = known.running.includes(id) ? h("span", { class: "working" }, t("Working")) : ago(updatedAt);
    const link = { href: `#/session/${id}`, "aria-current": location.hash.includes(id) && "page" };
    return h("li", {}, h("a", link, h("span", {}, title || id), h("small", {}, `${cwd.split("/").pop()} · `, about)));
  };
  const draw = () => {
    const focused = list.contains(document.activeElement) && document.activeElement?.getAttribute("href");
    fill(list, ...found.filter((it) => !it.parent).map(entry));
    if (focused) [...list.querySelectorAll("a")].find((link) => link.hash === focused)?.focus();
  };
  const refresh = coalesced(async () => {
    ({ all: found, running: known.running } = await call("sessions", { name: search.value }));
    found.forEach((session) => known.byId.set(session.id, session));
    draw();
    announce({ type: "listed" });
  }, 400);
  const search = h("input", { type: "search", placeholder: t("Search sessions"), "aria-label": t("Search sessions"), oninput: refresh });
  on(["connected", "status"], refresh);
  on(["item"], ({ item }) => item.kind === "reply" && !found.some((it) => it.title && known.running.includes(it.id)) && refresh());
  addEventListener("hashchange", draw);
  addEventListener("hashchange", refresh);
  return h("div", { class: "finder" }, search, list);
}

/** @param {AbortSignal} signal */
export function newSession(signal) {
  const cwd = h("input", { value: choices.cwd, list: "folders", required: true });
  const model = h("input", { list: "models", placeholder: t("The default") });
  const preset = h("input", { placeholder: t("A layer file, if any") });
  const sandbox = h("select", {}, ...choices.modes.map((mode) => h("option", { value: mode, selected: mode === choices.sandbox }, t(mode))));
  // They outlast a refresh, as the draft does.
  for (const [name, input] of Object.entries({ cwd, model, preset, sandbox })) {
    input.value = sessionStorage.getItem(`start ${name}`) ?? input.value;
    for (const event of ["input", "change"]) input.addEventListener(event, () => sessionStorage.setItem(`start ${name}`, input.value));
  }
  const folders = h("datalist", { id: "folders" });
  const offerFolders = () => fill(folders, ...[...new Set([...known.byId.values()].map((it) => it.cwd))].map((value) => h("option", { value })));
  on(["listed"], offerFolders, signal);
  offerFolders();
  const settings = () => ({ cwd: cwd.value.trim(), model: model.value.trim() || null, preset: preset.value.trim() || null, sandbox: sandbox.value });
  return h(
    "div",
    { class: "page start" },
    h("h1", {}, t("What shall we work on?")),
    composer("", settings).element,
    h("div", { class: "grid" }, field(t("Workspace"), cwd), field(t("Model"), model), field(t("Sandbox"), sandbox), field(t("Preset"), preset)),
    h("datalist", { id: "models" }, ...choices.models.map((value) => h("option", { value }))),
    folders,
  );
}
