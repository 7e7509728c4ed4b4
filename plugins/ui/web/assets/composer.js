// Where the person writes. A draft outlasts a refresh, and goes only once the host has it.

import { call } from "./api.js";
import { attempt, button, fill, h, pre } from "./dom.js";
import { t } from "./words.js";

/** @typedef {{mimeType: string, data: string}} Picture */

/** @typedef {{text: string, choices: string[][], session?: string}} Reply */

/** @typedef {{id: string, content: ({type: string, text: string} & Picture)[]}} Message */

/** @type {Reply | undefined} That of a command which has led to another session. */
let carried;

/** @type {Map<string, Picture[]>} By session: those that go with its draft. */
const attachments = new Map();

/** @type {(reply?: Reply, session?: string) => void} Goes to the session that a reply leads to. */
export function follow(reply, session = reply?.session) {
  carried = reply;
  location.hash = session ? `#/session/${session}` : "#/";
}

/** @type {(message: Message) => string} */
export const textOf = ({ content }) => content.filter((it) => it.type === "text").map((it) => it.text).join("");

/** @type {(message: Message) => Picture[]} */
export const picturesOf = ({ content }) => content.filter((it) => it.type === "image");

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
  const show = (all) => {
    pictures = all;
    attachments.set(session, all);
    fill(attached, ...all.map(picture), all.length > 0 && button(t("Remove"), () => show([]), "quiet"));
  };
  show(attachments.get(session) ?? []);
  /** @type {(files: Iterable<File>) => Promise<void>} */
  const attach = async (files) => show([...pictures, ...(await Promise.all([...files].map(read)))]);

  /** @type {(text: string, queue: string, sent?: Picture[]) => Promise<void>} */
  async function deliver(text, queue, sent = []) {
    const content = [{ type: "text", text }, ...sent.map((it) => ({ type: "image", ...it }))];
    const { session: opened, reply } = await call("send", { session, content, queue, ...settings() });
    const next = reply?.session ?? opened;
    if (next === session) present(reply);
    else follow(reply, next);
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
    const sent = text.startsWith("/") && !text.split(/\s/)[0].includes("/", 1) ? [] : pictures;
    await deliver(text, queue, sent).finally(() => (sending = false));
    keep(input.value.startsWith(text) ? input.value.slice(text.length) : input.value);
    show(pictures.filter((it) => !sent.includes(it)));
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

  /** @param {Message[]} messages They have left the queue, and go before the draft. */
  function takeBack(messages) {
    keep([...messages.map(textOf), input.value].filter(Boolean).join("\n"));
    show([...messages.flatMap(picturesOf), ...pictures]);
    input.focus();
  }
  const stop = async () => takeBack(await call("stop", { session }));

  /** @param {boolean} now */
  function setRunning(now) {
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
  setRunning(false);
  return { element: h("div", {}, answer, h("div", { class: "composer" }, attached, input, files, actions)), setRunning, takeBack };
}
