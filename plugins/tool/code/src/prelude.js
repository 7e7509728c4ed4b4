// @ts-check
// Gives a program `tools` and `console`. It reaches nothing but `post`.

/**
 * @param {(kind: string, name: string, text: string) => number} post
 * @param {string} code
 * @returns {(id: number, ok: boolean, text: string) => void} Settles a call.
 */
(post, code) => {
  /** @type {Map<number, [(text: string) => void, (error: Error) => void]>} */
  const waiting = new Map();
  /** @type {(value: unknown) => string} */
  const show = (value) => {
    if (typeof value !== "object" || value instanceof Error || value instanceof RegExp) return String(value);
    /** @type {unknown[][]} Each object that is being written, and what stands for it. */
    const open = [];
    return JSON.stringify(value, function (_, part) {
      if (typeof part === "bigint" || part instanceof Error || part instanceof RegExp) return String(part);
      if (typeof part !== "object" || part === null) return part;
      while (open.length > 0 && open.at(-1)?.[1] !== this) open.pop();
      if (open.some(([outer]) => outer === part)) return "[circular]";
      const written = part instanceof Map || part instanceof Set ? [...part] : part;
      open.push([part, written]);
      return written;
    });
  };
  /** @type {(error: unknown) => string} The function's own head takes two lines. */
  const blame = (error) => {
    const line = error instanceof Error && /<input>:(\d+)/.exec(error.stack ?? "")?.[1];
    return show(error) + (line ? ` (line ${Number(line) - 2})` : "");
  };
  /** @type {(kind: string, name: string, text: string) => number} */
  const send = (kind, name, text) => post(kind, name.toWellFormed(), text.toWellFormed());
  /** @type {(...values: unknown[]) => void} */
  const log = (...values) => void send("print", "", values.map(show).join(" "));
  /** @type {(name: string) => (input?: object) => Promise<string>} */
  const tool = (name) => (input = {}) =>
    new Promise((...ends) => waiting.set(send("call", name, JSON.stringify(input)), ends));
  const tools = new Proxy({}, { get: (_, name) => (name === "then" ? undefined : tool(String(name))) });
  const run = async () => {
    const program = /** @type {FunctionConstructor} */ (run.constructor)("tools", "console", code);
    const value = await program(tools, { log, info: log, warn: log, error: log, debug: log, table: log, dir: log });
    if (value !== undefined) log(value);
  };
  run().then(
    () => send("done", "", ""),
    (error) => send("failed", "", blame(error)),
  );
  return (id, ok, text) => {
    const ends = waiting.get(id);
    waiting.delete(id);
    if (ok) ends?.[0](text);
    else ends?.[1](new Error(text));
  };
};
