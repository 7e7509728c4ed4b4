// A form for a config, from its JSON schema. What is left empty keeps its default.

import { h } from "./dom.js";
import { t } from "./words.js";

/** @typedef {Record<string, any>} Json */
/** @typedef {{input: HTMLElement & {value: string}, read: () => unknown}} Control */

/** @type {(schema: Json, root: Json) => Json} Without references, and without the choice of null. */
function plain(schema, root) {
  if (schema.$ref) return plain(root.$defs?.[schema.$ref.split("/").pop()] ?? {}, root);
  const choices = schema.anyOf?.filter((/** @type {Json} */ it) => it.type !== "null");
  return choices?.length === 1 ? plain(choices[0], root) : { ...schema, type: [schema.type].flat().find((it) => it !== "null") };
}

/** @type {(name: string, schema: Json, value: unknown) => Control} */
function control(name, schema, value) {
  /** @type {unknown[] | undefined} */
  const offered = schema.type === "boolean" ? [true, false] : (schema.enum ?? schema.oneOf?.map((/** @type {Json} */ it) => it.const));
  if (offered?.every((it) => it !== undefined) && (value === undefined || offered.includes(value))) {
    const input = h("select", {}, h("option", {}, t("The default")), ...offered.map((it) => h("option", { selected: it === value }, String(it))));
    return { input, read: () => offered[input.selectedIndex - 1] };
  }
  if (typeof value === "string" && value.includes("\n")) {
    const input = h("textarea", { rows: 4, spellcheck: "false" });
    input.value = value;
    return { input, read: () => input.value || undefined };
  }
  if (["string", "integer", "number"].includes(schema.type)) {
    const input = h("input", { value: String(value ?? ""), placeholder: schema.default ?? "", type: /(key|token|secret|password)$/i.test(name) && "password" });
    // A variable may stand for a number.
    return { input, read: () => (input.value === "" ? undefined : schema.type === "string" || isNaN(+input.value) ? input.value : +input.value) };
  }
  const input = h("textarea", { rows: 2, placeholder: "JSON", spellcheck: "false" }, JSON.stringify(value, null, 2));
  const read = () => {
    try {
      return input.value.trim() ? JSON.parse(input.value) : undefined;
    } catch (error) {
      throw new Error(`${name}: ${error}`);
    }
  };
  return { input, read };
}

/** @type {(schema: Json | null, config: Json | null) => {fields: HTMLElement[], read: () => object}} `read` gives only what the person has changed. */
export function form(schema, config) {
  if (!schema) {
    const { input, read } = control("config", {}, config ?? undefined);
    return { fields: [h("label", { class: "field" }, h("span", {}, "config"), input)], read: () => ({ whole: [config, read() ?? null] }) };
  }
  const controls = Object.entries(schema.properties ?? {}).map(([name, property]) => ({
    name,
    about: property.description,
    ...control(name, { default: property.default, ...plain(property, schema) }, config?.[name]),
  }));
  const initial = controls.map(({ input }) => input.value);
  const touched = () => controls.filter(({ input }, at) => input.value !== initial[at]);
  return {
    fields: controls.map(({ name, about, input }) => h("label", { class: "field" }, h("span", {}, name), input, h("small", {}, about))),
    read: () => ({ fields: Object.fromEntries(touched().map(({ name, read }) => [name, read() ?? null])) }),
  };
}
