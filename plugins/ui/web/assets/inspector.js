// What each step took, and exactly what the model was sent in one.

import { call, on } from "./api.js";
import { picture } from "./composer.js";
import { attempt, button, field, fill, folded, h, pre, svg } from "./dom.js";
import { t } from "./words.js";

/**
 * @typedef {{turn: number, loopName: string, model: string, cost: number | null, modelMs: number, toolsMs: number,
 *   usage: {inputTokens: number, outputTokens: number, cacheReadTokens?: number, cacheWriteTokens?: number, estimated?: boolean}}} Step
 */

const [MAX_BARS, MAX_MESSAGES] = [120, 200];

/** @type {(step: Step) => number} */
const cached = ({ usage }) => usage.cacheReadTokens ?? 0;
/** @type {(step: Step) => number} */
const input = (step) => step.usage.inputTokens + (step.usage.cacheWriteTokens ?? 0) + cached(step);
/** @type {(step: Step) => number} */
const output = ({ usage }) => usage.outputTokens;
/** @type {(step: Step) => number} */
const cost = (step) => step.cost ?? 0;
/** @type {(steps: Step[], part: (step: Step) => number) => number} */
const sum = (steps, part) => steps.reduce((total, step) => total + part(step), 0);

/**
 * A bar is the mean of as many steps as it takes to fit.
 * @type {(steps: Step[], title: string, total: string, parts: Record<string, (step: Step) => number>, choose: (step: number) => void) => HTMLElement}
 */
function chart(steps, title, total, parts, choose) {
  const each = Math.ceil(steps.length / MAX_BARS);
  const groups = Array.from({ length: Math.ceil(steps.length / each) }, (_, at) => steps.slice(at * each, (at + 1) * each));
  const bars = groups.map((group) => Object.values(parts).map((part) => sum(group, part) / group.length));
  const highest = Math.max(1e-9, ...bars.map((bar) => bar.reduce((a, b) => a + b)));
  const rects = bars.flatMap((bar, at) => {
    let y = 100;
    return bar.map((value, part) => {
      const height = (100 * value) / highest;
      const place = { x: at + 0.12, y: (y -= height), width: 0.76, height, class: `part-${part}`, onclick: () => choose(at * each + 1) };
      return svg("rect", place, svg("title", {}, `${t("Step")} ${at * each + 1}: ${+value.toPrecision(4)}`));
    });
  });
  const plot = { viewBox: `0 0 ${Math.max(bars.length, 12)} 100`, preserveAspectRatio: "none", role: "img", "aria-label": `${t(title)}: ${total}` };
  const legend = Object.keys(parts).map((name, part) => h("small", { class: `key part-${part}` }, t(name)));
  return h("section", { class: "card chart" }, h("h2", {}, t(title)), h("p", {}, total), svg("svg", plot, ...rects), h("div", { class: "row" }, ...legend));
}

/** @type {(steps: Step[], choose: (step: number) => void) => HTMLElement[]} */
function charts(steps, choose) {
  const [tokens, priced] = [sum(steps, input), steps.every((step) => step.cost !== null || input(step) === 0)];
  const about = steps.some((step) => step.usage.estimated) ? "~" : "";
  return [
    chart(steps, "Tokens", about + (tokens + sum(steps, output)).toLocaleString(), { Input: input, Output: output }, choose),
    chart(steps, "Cache hits", `${Math.round((100 * sum(steps, cached)) / (tokens || 1))}%`, { Cached: cached, Uncached: (step) => input(step) - cached(step) }, choose),
    chart(steps, "Cost", priced ? `${about}$${sum(steps, cost).toFixed(4)}` : t("No known price"), { Dollars: cost }, choose),
    chart(steps, "Time", `${(sum(steps, (it) => it.modelMs + it.toolsMs) / 1000).toFixed(1)} s`, { Model: (it) => it.modelMs, Tools: (it) => it.toolsMs }, choose),
  ];
}

/** @type {(part: any) => HTMLElement} */
function block(part) {
  if (part.type === "image") return picture(part);
  if (part.content) return h("div", {}, ...part.content.map(block));
  return pre(part.text ?? (part.name ? `${part.name} ${part.arguments}` : JSON.stringify(part)));
}

/** @type {(messages: any[]) => HTMLElement} */
function messageList(messages) {
  const more = button(t("Show earlier"), () => more.replaceWith(messageList(messages.slice(0, -MAX_MESSAGES))));
  const shown = messages.slice(-MAX_MESSAGES).map(({ role, source, content }) => h("div", {}, h("small", {}, `${role} · ${source.plugin ?? source.kind}`), ...content.map(block)));
  return h("div", { class: "stack" }, messages.length > MAX_MESSAGES && more, ...shown);
}

/** @type {(session: string, first: number, signal: AbortSignal) => Promise<HTMLElement>} */
export async function inspector(session, first, signal) {
  const [plots, sent] = [h("div", { class: "grid charts" }), h("div", { class: "stack" })];
  const number = h("input", { type: "number", min: 1, onchange: () => attempt(() => choose(number.valueAsNumber)) });
  /** @type {Step[]} */
  let steps = [];

  /** @param {number} step */
  async function choose(step) {
    number.valueAsNumber = step;
    const { header, messages } = await call("sent", { session, number: step });
    if (number.valueAsNumber !== step) return;
    const { config, system = "", tools = [] } = header ?? {};
    fill(
      sent,
      h("div", { class: "chips" }, h("span", {}, `${t("Turn")} ${steps[step - 1]?.turn}`), h("span", {}, steps[step - 1]?.loopName), h("span", {}, Object.values(config ?? {}).join(" · "))),
      folded(t("System prompt"), pre(system)),
      folded(`${t("Tools")} (${tools.length})`, pre(JSON.stringify(tools, null, 2))),
      messageList(messages),
    );
  }
  async function load() {
    steps = await call("steps", { session });
    number.max = String(steps.length);
    fill(plots, ...(steps.length ? charts(steps, (step) => attempt(() => choose(step))) : []));
  }
  on(["status"], ({ sessionId }) => sessionId === session && attempt(load), signal);
  await load();
  if (steps.length) await choose(first || steps.length);
  return h(
    "div",
    { class: "page" },
    h("div", { class: "row" }, h("h1", {}, t("Inspector")), h("a", { href: `#/session/${session}` }, t("Conversation"))),
    plots,
    h("section", { class: "card stack" }, h("div", { class: "row" }, h("h2", {}, t("What the model was sent")), field(t("Step"), number)), sent),
  );
}
