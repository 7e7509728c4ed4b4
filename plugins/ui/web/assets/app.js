// The frame, and which view fills it.

import { call, connect, on } from "./api.js";
import { attempt, button, coalesced, fill, h, prose, toast, toasts } from "./dom.js";
import { requests } from "./requests.js";
import { choices, newSession, sessionList } from "./sessions.js";
import { chinese, t } from "./words.js";

const root = document.documentElement;
root.lang = chinese ? "zh-CN" : "en";
root.dataset.theme = localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

function switchTheme() {
  root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

function switchLanguage() {
  localStorage.setItem("language", chinese ? "en" : "zh");
  location.reload();
}

const view = h("div", { class: "view" });
const panels = h("div", { class: "links" });
const offline = h("p", { class: "offline", role: "alert", hidden: true }, t("Reconnecting. If the host was restarted, open its new address."));
const brand = h("a", { href: "#/", class: "brand" }, h("img", { src: "/icon.svg", alt: "" }), "dsh-host");
const sidebar = h(
  "nav",
  { onclick: (event) => event.target.closest("a") && document.body.classList.remove("menu-open") },
  h("div", { class: "links" }, h("a", { href: "#/" }, t("New session")), h("a", { href: "#/plugins" }, t("Plugins"))),
  panels,
  sessionList(),
  h("div", { class: "row" }, button(t("Theme"), switchTheme, "quiet"), button(chinese ? "English" : "中文", switchLanguage, "quiet")),
);
const bar = h("header", { class: "bar" }, brand, button(t("Menu"), () => document.body.classList.toggle("menu-open"), "quiet menu"));
fill(document.body, bar, sidebar, h("main", {}, offline, view, toasts));

let leaving = new AbortController();
let lastSession = "";

/** @type {(name: string, signal: AbortSignal) => HTMLElement} */
function panel(name, signal) {
  const body = h("div", { class: "card" });
  const refresh = coalesced(async () => fill(body, prose(await call("panel", { name, session: lastSession }))), 500);
  on(["connected", "status", "overview", "reloaded"], refresh, signal);
  refresh();
  return h("div", { class: "page" }, h("h1", {}, name), body);
}

/** @type {(place: string[], signal: AbortSignal) => Promise<HTMLElement>} */
async function viewOf([kind, name, step], signal) {
  if (kind === "plugins") return (await import("./plugins.js")).plugins(signal);
  if (kind === "panel") return panel(name, signal);
  if (kind !== "session" && kind !== "inspect") return newSession(signal);
  lastSession = name;
  if (kind === "inspect") return (await import("./inspector.js")).inspector(name, Number(step), signal);
  return (await import("./conversation.js")).conversation(name, signal);
}

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const shown = await viewOf(location.hash.split("/").slice(1).map(decodeURIComponent), signal);
  if (signal.aborted) return;
  fill(view, shown);
  if (!shown.contains(requests)) view.append(requests);
  view.querySelector("textarea")?.focus();
}

const refreshChoices = coalesced(async () => {
  Object.assign(choices, await call("choices"));
  fill(panels, ...choices.panels.map((name) => h("a", { href: `#/panel/${encodeURIComponent(name)}` }, name)));
  if (!view.firstChild) await route();
});

on(["connected", "reloaded"], refreshChoices);
on(["connected", "disconnected"], ({ type }) => (offline.hidden = type === "connected"));
on(["reloaded"], ({ reload }) => toast(`${t(reload.outcome)}: ${reload.detail}`, reload.outcome !== "applied"));
on(["status"], ({ error }) => error && toast(error, true));
addEventListener("hashchange", () => attempt(route));
connect();
