// Where the person writes. A draft outlasts a refresh, and goes only once the host has it.

import { call } from "./api.js";
import { attempt, button, fill, h, pre } from "./dom.js";
import { t } from "./words.js";

/** @typedef {{mimeType: string, data: string}} Picture */

/** @typedef {{text: string, choices: string[][]}} Reply */

/** @type {Reply | undefined} That of a command which has led to another session. */
let carried;

/** @type {(picture: Picture) => HTMLElement} */
export const picture = ({ mimeType, data }) => h("img", { src: `data:${mimeType};base64,${data}`, alt: t("A picture") });

/** @type {(file: File) => Promise<Picture>} */
const read = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onerror: () => reject(reader.error) });
    reader.onload = () => resolve({ mimeType: file.type, data: String(reader.result).split(",")[1] });
    reader.readAsDataURL(file);
  });

/**
 * @param {string} session Empty for a new one.
 * @param {() => object} settings
 */
export function composer(session, settings = () => ({})) {
  const [draft, attached, answer, actions] = [`draft ${session}`, h("div", { class: "pictures" }), h("div"), h("div", { class: "row end" })];
  /** @type {Picture[]} */
  let pictures = [];
  let [sending, running] = [false, /** @type {boolean | undefined} */ (undefined)];
  /** @type {(text: string) => void} */
  const keep = (text) => sessionStorage.setItem(draft, (input.value = text));
  /** @type {(all: Picture[]) => void} */
  const show = (all) => void fill(attached, ...(pictures = all).map(picture), all.length > 0 && button(t("Remove"), () => show([]), "quiet"));
  /** @type {(files: Iterable<File>) => Promise<void>} */
  const attach = async (files) => show([...pictures, ...(await Promise.all([...files].map(read)))]);

  /** @type {(text: string, queue: string) => Promise<void>} */
  async function deliver(text, queue) {
    const content = [{ type: "text", text }, ...pictures.map((it) => ({ type: "image", ...it }))];
    const { session: opened, reply } = await call("send", { session, content, queue, ...settings() });
    const next = reply?.session ?? opened;
    if (next === session) return present(reply);
    carried = reply;
    location.hash = next ? `#/session/${next}` : "#/";
  }

  /** @param {Reply} [reply] */
  function present(reply) {
    const choices = (reply?.choices ?? []).map(([label, command]) => button(label, () => deliver(command, "next-turn")));
    fill(answer, reply && h("div", { class: "answer" }, reply.text && pre(reply.text), ...choices));
  }
  present(carried);
  carried = undefined;

  /** @param {string} queue */
  async function send(queue) {
    const text = input.value;
    if (sending || !(text.trim() || pictures.length)) return;
    sending = true;
    await deliver(text, queue).finally(() => (sending = false));
    keep(input.value.startsWith(text) ? input.value.slice(text.length) : input.value);
    show([]);
  }

  const input = h("textarea", {
    "aria-label": t("Message"),
    rows: 2,
    oninput: () => sessionStorage.setItem(draft, input.value),
    onpaste: (event) => attempt(() => attach(event.clipboardData.files)),
    onkeydown: (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      attempt(() => send(event.altKey ? "next-turn" : "next-step"));
    },
  });
  input.value = sessionStorage.getItem(draft) ?? "";
  const files = h("input", { type: "file", accept: "image/*", multiple: true, hidden: true, onchange: () => attempt(() => attach(files.files ?? [])) });

  /** @type {string[]} Stopping empties the inbox, so what waited there comes back. */
  let waiting = [];
  async function stop() {
    const texts = [...waiting, input.value].filter(Boolean);
    await call("stop", { session });
    keep(texts.join("\n"));
  }

  /** @type {(now: boolean, inbox: string[]) => void} */
  function setRunning(now, inbox) {
    waiting = inbox;
    if (running === now) return;
    running = now;
    input.placeholder = t(now ? "Enter steers, Alt+Enter queues" : "Ask anything, or /help");
    fill(
      actions,
      button(t("Picture"), () => files.click(), "quiet"),
      now && button(t("Stop"), stop, "danger"),
      now && button(t("Queue"), () => send("next-turn")),
      button(t(now ? "Steer" : "Send"), () => send("next-step"), "primary"),
    );
  }
  setRunning(false, []);
  return { element: h("div", {}, answer, h("div", { class: "composer" }, attached, input, files, actions)), setRunning };
}
