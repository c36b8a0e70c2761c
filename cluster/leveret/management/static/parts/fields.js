// A form's fields. Each is {key, element, read()}.

import { parseJson } from "../api.js";
import { h } from "../dom.js";
import { valueText } from "../format.js";
import { icon } from "./icons.js";
import { button, select } from "./layout.js";

const PLAIN = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
let serial = 0;

function labelled(key, label, control, hint, read = () => control.value) {
  control.id = `field-${++serial}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  const note = hint && h("small", { id: `${control.id}-hint` }, hint);
  return { key, read, element: h("div.field", h("label", { for: control.id }, label), control, note) };
}

function datalist(options) {
  return h(
    "datalist",
    { id: `list-${++serial}` },
    options.map(([value, label]) => h("option", { value }, label)),
  );
}

export function text(key, label, { hint, suggestions, ...attributes } = {}) {
  const list = suggestions && datalist(suggestions.map((value) => [value]));
  const field = labelled(key, label, h("input", { ...PLAIN, list: list?.id, ...attributes }), hint);
  if (list) field.element.append(list);
  return field;
}

// Browsers take "." and ".." out of a path, so things of those names could be made but not reached.
export const nameField = (attributes) =>
  text("name", "Name", { required: true, pattern: "(?!\\.\\.?$).*", ...attributes });

export const area = (key, label, attributes) =>
  labelled(key, label, h("textarea", { ...PLAIN, rows: 6, ...attributes }));

export const choice = (key, label, options, chosen, hint) =>
  labelled(key, label, select({}, options, chosen), hint);

export const vhostField = (view) => choice("vhost", "Virtual host", view.pulse.vhosts, view.likelyVhost);

export function check(key, label, checked, hint) {
  const box = h("input", { type: "checkbox", checked });
  return { key, read: () => box.checked, element: h("label.check", box, h("span", label, h("small", hint))) };
}

const KINDS = ["text", "number", "JSON"];
const kindOf = (value) => ({ string: "text", number: "number" })[typeof value] ?? "JSON";

function typedValue(name, kind, text) {
  if (kind === "text") return text;
  try {
    const value = parseJson(text);
    if (kind === "JSON" || /^\s*-?\d/.test(text)) return value;
  } catch {
    // The error below names the row.
  }
  throw new Error(`The value of ${name} is not ${kind === "number" ? "a number" : "JSON"}.`);
}

/** Names with typed values. `known` maps a name to [its kind, what it means, an example]. */
export function pairs(key, label, noun, values = {}, known = {}) {
  const list = datalist(Object.entries(known).map(([name, [, meaning]]) => [name, meaning]));
  const rows = h("div.pairs");
  function add(name = "", value = "") {
    const names = h("input", {
      ...PLAIN,
      value: name,
      list: list.id,
      placeholder: "Name",
      "aria-label": `${noun} name`,
    });
    const texts = h("input", {
      ...PLAIN,
      value: valueText(value),
      placeholder: "Value",
      "aria-label": `${noun} value`,
    });
    const kinds = select({ "aria-label": `${noun} type` }, KINDS, kindOf(value));
    names.oninput = () => {
      if (Object.hasOwn(known, names.value)) [kinds.value, , texts.placeholder] = known[names.value];
    };
    const remove = () => {
      row.remove();
      rows.dispatchEvent(new Event("input", { bubbles: true }));
    };
    const row = h(
      "div",
      names,
      texts,
      kinds,
      button(icon("close"), remove, "bare", { "aria-label": `Remove ${noun}` }),
    );
    rows.append(row);
    return names;
  }
  for (const [name, value] of Object.entries(values)) add(name, value);
  const read = () =>
    Object.fromEntries(
      [...rows.children]
        .map((row) => [...row.children].map((control) => control.value))
        .filter(([name]) => name)
        .map(([name, text, kind]) => [name, typedValue(name, kind, text)]),
    );
  const more = button(`Add ${noun}`, () => add().focus(), "small");
  return { key, read, element: h("fieldset.field", h("legend", label), rows, list, more) };
}
