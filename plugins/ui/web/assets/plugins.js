// The host's rows as they run, and changes to them.

import { call, on } from "./api.js";
import { attempt, button, coalesced, field, fill, folded, h, pre } from "./dom.js";
import { form } from "./form.js";
import { graph } from "./graph.js";
import { t } from "./words.js";

/**
 * @typedef {{id: string, name: string, state: string, origin: string, library?: string, calls: number, milliseconds: number,
 *   needs: [string, string | null][], effects: string[], waitsFor: string[], error?: string}} Row
 */

/** @type {(label: string, value: string | number | undefined) => HTMLElement[]} */
const fact = (label, value) => (value || value === 0 ? [h("dt", {}, t(label)), h("dd", {}, value)] : []);

/** @type {(row: Row) => HTMLElement[]} */
const facts = (row) => [
  ...fact("State", [t(row.state), row.error, ...row.waitsFor].filter(Boolean).join(" · ")),
  ...fact("Origin", row.origin),
  ...fact("Library", row.library?.slice(0, 12)),
  ...fact("Calls", `${row.calls} · ${row.milliseconds.toFixed(1)} ms`),
  ...fact("Needs", row.needs.map(([service, by]) => `${service} ← ${by ?? "host"}`).join("\n")),
];

/** @type {(row: Row, configured: any, applied: () => void) => HTMLElement[]} */
function editor({ id, name, state }, { config, file, schema }, applied) {
  const [plugin, { fields, read }] = [h("input", { value: name }), form(schema, config)];
  /** @type {(change: object) => () => Promise<void>} A rollback is announced to every page. */
  const apply = (change) => () =>
    call("change", { id, ...change }).then(applied, (error) => (error.message.startsWith("reload rolled back") ? undefined : Promise.reject(error)));
  const loops = ["loop-react", "loop-plan"].filter((other) => id === "loop" && other !== name);
  const off = state === "disabled";
  // Only a row that runs can show that a change is sound.
  const running = off ? { disabled: false } : {};
  return [
    field(t("Plugin: a name or a path"), plugin),
    h(
      "div",
      { class: "row" },
      button(t(off ? "Swap and switch on" : "Swap"), () => apply({ name: plugin.value.trim(), ...running })()),
      ...loops.map((other) => button(`${t("Use")} ${other}`, apply({ name: other, ...running }), "primary")),
      button(t(off ? "Switch on" : "Switch off"), apply({ disabled: !off })),
    ),
    ...(file ? [h("p", {}, `${t("Its config is in")} ${file}`)] : fields),
    ...(file || fields.length === 0 ? [] : [button(t(off ? "Apply and switch on" : "Apply config"), () => apply({ ...read(), ...running })())]),
  ];
}

/** @type {(reload: import("./api.js").Reload) => HTMLElement} */
const moment = ({ outcome, detail, milliseconds, at }) =>
  h("li", { class: outcome }, h("strong", {}, t(outcome)), h("small", {}, ` ${new Date(at).toLocaleTimeString()} · ${milliseconds} ms`), h("p", {}, detail));

/** @param {AbortSignal} signal */
export async function plugins(signal) {
  const [picture, held, timeline] = [h("div", { class: "card wide" }), h("div"), h("ol", { class: "timeline" })];
  const [title, about, effects, editing] = [h("h2"), h("dl"), h("ol", { class: "effects" }), h("div", { class: "stack" })];
  const setAside = h("div");
  let [chosen, drawn, edited, shownConfig] = ["loop", "", "", ""];
  let isTouched = false;
  editing.addEventListener("input", () => (isTouched = true));
  const applied = () => {
    isTouched = false;
    attempt(load);
  };

  async function load() {
    /** @type {{rows: Row[], held: string[], reloads: import("./api.js").Reload[]}} */
    const { rows, held: files, reloads } = await call("host");
    const wanted = chosen;
    const row = rows.find((it) => it.id === wanted) ?? rows[0];
    const [configured, refused] = await Promise.all([call("configuration", { name: row.id }), call("set-aside")]);
    // All is drawn at once, so that no row's buttons stand below another's name.
    if (wanted !== chosen) return;
    fill(title, `${row.id} `, h("code", {}, row.name));
    fill(about, ...facts(row));
    fill(effects, ...row.effects.map((effect) => h("li", {}, effect)));
    // What has not changed keeps the focus, and what has been typed.
    const [shape, version] = [JSON.stringify([chosen, files, reloads, rows.map((it) => it.state)]), JSON.stringify([row.id, row.name, row.state])];
    if (shape !== drawn) {
      const focused = picture.contains(document.activeElement);
      drawn = shape;
      fill(picture, graph(rows, row.id, (id) => ((chosen = id), attempt(load))));
      if (focused) /** @type {SVGElement} */ (picture.querySelector(".node.chosen")).focus();
      fill(timeline, ...reloads.toReversed().map(moment), reloads.length === 0 && h("li", {}, t("Nothing has been reloaded yet.")));
      const warning = h("p", {}, `${t("Changed while an agent could write there:")} ${files.join(", ")}`);
      fill(held, files.length > 0 && h("div", { class: "card request" }, warning, button(t("Apply held changes"), () => call("reload"), "primary")));
    }
    fill(setAside, refused && h("div", { class: "card request" }, h("p", {}, t("These choices no longer apply. Delete the file to dismiss this:")), pre(refused)));
    const config = JSON.stringify(configured.config);
    if (version !== edited || (config !== shownConfig && !isTouched)) {
      [edited, shownConfig, isTouched] = [version, config, false];
      fill(editing, ...editor(row, configured, applied));
    }
  }
  on(["connected", "reloaded", "overview", "status"], coalesced(load, 300), signal);
  await load();
  return h(
    "div",
    { class: "page" },
    h("h1", {}, t("Plugins")),
    held,
    setAside,
    picture,
    h(
      "div",
      { class: "grid" },
      h("section", { class: "card stack" }, title, about, folded(t("Effect stack"), effects), editing),
      h("section", { class: "card" }, h("h2", {}, t("Reloads")), timeline),
    ),
  );
}
