// The rows, each to the right of those whose services it needs.

import { svg } from "./dom.js";
import { t } from "./words.js";

/** @typedef {import("./plugins.js").Row} Row */

const [WIDTH, HEIGHT, ACROSS, DOWN, TALLEST] = [116, 26, 158, 34, 11];

/** @type {(rows: Row[], chosen: string, choose: (id: string) => void) => SVGElement} */
export function graph(rows, chosen, choose) {
  const byId = new Map(rows.map((row) => [row.id, row]));
  /** @type {Map<string, number>} */
  const depths = new Map();
  /** @type {(id: string | null) => number} */
  function depth(id) {
    const row = id && byId.get(id);
    if (!row) return -1;
    if (!depths.has(id)) depths.set(id, 0).set(id, Math.max(-1, ...row.needs.filter(([, by]) => by !== id).map(([, by]) => depth(by))) + 1);
    return depths.get(id) ?? 0;
  }
  /** @type {Map<string, {x: number, y: number}>} */
  const places = new Map();
  let [column, line, level] = [-1, 0, -1];
  for (const { id } of rows.toSorted((a, b) => depth(a.id) - depth(b.id))) {
    if (depth(id) !== level || line === TALLEST) [column, line, level] = [column + 1, 0, depth(id)];
    places.set(id, { x: 2 + column * ACROSS, y: 2 + line++ * DOWN });
  }

  const edges = rows.flatMap(({ id, needs }) =>
    needs.map(([service, by]) => {
      const [from, to] = [places.get(by ?? ""), places.get(id)];
      if (!from || !to || by === id) return undefined;
      const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
      const d = `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
      return svg("path", { d, class: [id, by].includes(chosen) && "chosen" }, svg("title", {}, service));
    }),
  );
  const nodes = rows.map(({ id, name, state }) => {
    const { x = 0, y = 0 } = places.get(id) ?? {};
    const attributes = {
      class: `node ${state}${id === chosen ? " chosen" : ""}`,
      transform: `translate(${x} ${y})`,
      role: "button",
      tabindex: 0,
      "data-row": id,
      "aria-label": `${id}: ${name}, ${t(state)}`,
      onclick: () => choose(id),
      onkeydown: (/** @type {KeyboardEvent} */ event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), choose(id)),
    };
    const label = svg("text", { x: 24, y: 17 }, id.length > 12 ? `${id.slice(0, 11)}…` : id);
    return svg("g", attributes, svg("rect", { width: WIDTH, height: HEIGHT, rx: 7 }), svg("circle", { cx: 13, cy: 13, r: 4 }), label);
  });
  const viewBox = `0 0 ${column * ACROSS + WIDTH + 4} ${Math.max(0, ...[...places.values()].map((it) => it.y)) + HEIGHT + 2}`;
  return svg("svg", { class: "graph", viewBox, role: "group", "aria-label": t("Rows and their services") }, ...edges, ...nodes);
}
