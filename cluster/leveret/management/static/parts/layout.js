// The pieces that pages are laid out with.

import { exchangePath, queryString, queuePath } from "../api.js";
import { h } from "../dom.js";
import { count, exchangeName, rate, valueText } from "../format.js";
import { icon } from "./icons.js";

export const heading = (title, subtitle, ...actions) =>
  h("header", h("div", h("h1.name", title), h("div.subtitle", subtitle)), h("div.actions", actions));

export const card = (title, actions, ...content) =>
  h(
    "section.card",
    { "aria-label": title },
    h("div.card-head", h("h2", title), h("div.actions", actions)),
    content,
  );

export const button = (label, onclick, kind = "", more = {}) =>
  h("button", { type: "button", class: kind, onclick, ...more }, label);

export const badge = (text, kind = "", title = null) => h("span.badge", { class: kind, title }, text);

export const callout = (kind, ...content) => h("div.callout", { class: kind }, icon(kind), h("div", content));

export const empty = (title, text, action) => h("div.empty", h("strong", title), h("p", text), action);

export const muted = (text) => h("span.muted", text);
export const name = (text) => h("span.name", text);
export const code = (text) => h("code.name", text);

/** Zeros step back, so that the eye finds the rest. */
export const figure = (value, kind = "") => h("span", { class: value ? kind : "faint" }, count(value));
export const rateFigure = (details) => h("span", { class: !details.rate && "faint" }, rate(details.rate));

export const stat = (label, value, { hint, href, kind } = {}) =>
  h(
    href ? "a.stat" : "div.stat",
    { href, class: kind },
    h("span", label),
    h("strong", value),
    h("small", hint),
  );

export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter(Boolean).map(([term, value]) => h("div", h("dt.name", term), h("dd.name", value))),
  );

export const chips = (object) =>
  h(
    "span.chips",
    Object.entries(object).map(([key, value]) => h("code.chip.name", muted(`${key} `), valueText(value))),
  );

export const queueHref = (vhost, queue, query = {}) => `#/${queuePath(vhost, queue)}${queryString(query)}`;
export const queueLink = (vhost, queue) => h("a.name", { href: queueHref(vhost, queue) }, queue);
export const exchangeLink = (vhost, exchange) =>
  h("a.name", { href: `#/${exchangePath(vhost, exchange)}` }, exchangeName(exchange));

/** An option is a value, or a value and its label. */
export function select(attributes, options, chosen, onchoice) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  return h(
    "select",
    { ...attributes, onchange: onchoice && ((event) => onchoice(event.target.value)) },
    pairs.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

export const segments = (label, options, chosen, onchoice) =>
  h(
    "div.segments",
    { role: "group", "aria-label": label },
    options.map(([value, text]) =>
      button(text, () => onchoice(value), "", { "aria-pressed": String(value === chosen) }),
    ),
  );

let typing;

export function afterTyping(action) {
  clearTimeout(typing);
  typing = setTimeout(action, 150);
}

export const search = (label, value, onsearch) =>
  h("input", {
    type: "search",
    value,
    placeholder: label,
    "aria-label": label,
    spellcheck: "false",
    oninput: ({ target }) => afterTyping(() => target.isConnected && onsearch(target.value)),
  });
