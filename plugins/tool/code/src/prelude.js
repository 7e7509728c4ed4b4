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
  const show = (value) =>
    typeof value === "object" && !(value instanceof Error) ? JSON.stringify(value) : String(value);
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
    const value = await program(tools, { log, info: log, warn: log, error: log, debug: log });
    if (value !== undefined) log(value);
  };
  run().then(
    () => send("done", "", ""),
    (error) => send("failed", "", show(error)),
  );
  return (id, ok, text) => {
    const ends = waiting.get(id);
    waiting.delete(id);
    if (ok) ends?.[0](text);
    else ends?.[1](new Error(text));
  };
};
