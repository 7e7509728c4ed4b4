// Building elements. A string always becomes text.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => void)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  return fill(element, ...children);
}

/** @type {<E extends Element>(element: E, ...children: Child[]) => E} */
export const fill = (element, ...children) => {
  const given = children.filter((child) => child || child === 0);
  element.replaceChildren(...given.map((child) => (child instanceof Node ? child : String(child))));
  return element;
};

/** @type {<K extends keyof HTMLElementTagNameMap>(tag: K, attributes?: Attributes, ...children: Child[]) => HTMLElementTagNameMap[K]} */
export const h = (tag, attributes = {}, ...children) => furnish(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(label: string, act: () => unknown, style?: string) => HTMLButtonElement} The second half of a double click may land on what has taken its place. */
export const button = (label, act, style) =>
  h("button", { type: "button", class: style, onclick: (event) => event.detail > 1 || attempt(act) }, label);

/** @type {(label: string, input: Element) => HTMLElement} */
export const field = (label, input) => h("label", { class: "field" }, h("span", {}, label), input);

/** @type {(...children: Child[]) => HTMLElement} */
export const pre = (...children) => h("pre", { tabindex: 0 }, ...children);

/** @type {(summary: Child, ...children: Child[]) => HTMLDetailsElement} */
export const folded = (summary, ...children) => h("details", {}, h("summary", {}, summary), ...children);

/** @param {string} html Only what the host's Markdown renderer has made. */
export function prose(html) {
  const element = h("div", { class: "prose" });
  element.innerHTML = html;
  element.querySelectorAll("a").forEach((link) => Object.assign(link, { target: "_blank", rel: "noopener noreferrer" }));
  return element;
}

export const toasts = h("div", { class: "toasts", role: "status" });

/** @type {(text: string, failed?: boolean) => void} A failure stays until it is closed. */
export function toast(text, failed = false) {
  if (toasts.lastElementChild?.firstChild?.textContent === text) return;
  /** @type {HTMLElement} */
  const note = h("div", { class: failed ? "toast failed" : "toast" }, h("span", {}, text), button("×", () => note.remove(), "quiet"));
  toasts.append(note);
  if (toasts.childElementCount > 3) toasts.firstChild?.remove();
  if (!failed) setTimeout(() => note.remove(), 4000);
}

/** @param {() => unknown} act */
export async function attempt(act) {
  try {
    await act();
  } catch (error) {
    toast(error instanceof Error ? error.message : String(error), true);
  }
}

/**
 * Runs `work` at once, and once more after a pause however often it is asked for meanwhile.
 * @type {(work: () => Promise<unknown>, pauseMs?: number) => () => Promise<void>}
 */
export function coalesced(work, pauseMs = 150) {
  let [busy, again] = [false, false];
  return async () => {
    again = true;
    if (busy) return;
    for (busy = true; again; await new Promise((resume) => setTimeout(resume, pauseMs))) {
      again = false;
      // A lost connection is shown, and its return asks for everything again.
      await attempt(() => work().catch((error) => (error.offline ? undefined : Promise.reject(error))));
    }
    busy = false;
  };
}
