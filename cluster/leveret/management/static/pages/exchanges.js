import { call, exchangePath, within } from "../api.js";
import { h } from "../dom.js";
import { EXCHANGE_ARGUMENTS } from "../parts/arguments.js";
import { form } from "../parts/dialogs.js";
import { check, choice, nameField, pairs, vhostField } from "../parts/fields.js";
import { badge, button, chips, empty, exchangeLink, figure, heading } from "../parts/layout.js";
import { loadPage, pagedList, vhostColumn } from "../parts/table.js";

const TYPES = [
  ["direct", "direct: to the bindings with the same key"],
  ["topic", "topic: by patterns such as orders.*.eu"],
  ["fanout", "fanout: to every binding"],
  ["headers", "headers: by the values of headers"],
  ["x-consistent-hash", "x-consistent-hash: spread by the key's hash"],
];

export const isBuiltIn = (name) => !name || name.startsWith("amq.");

export const exchangeBadges = (exchange) => [
  isBuiltIn(exchange.name) && badge("built in"),
  exchange.internal && badge("internal"),
  exchange.auto_delete && badge("auto-delete"),
];

function create(view) {
  form(view, {
    title: "New exchange",
    action: "Create exchange",
    fields: [
      nameField(),
      vhostField(view),
      choice("type", "Type", TYPES, "direct"),
      check(
        "durable",
        "Durable",
        true,
        "Every exchange is kept. This must only match what programs declare.",
      ),
      check("auto_delete", "Delete it with its last binding", false),
      check("internal", "Internal", false, "Only other exchanges can send to it."),
      pairs("arguments", "Arguments", "argument", {}, EXCHANGE_ARGUMENTS),
    ],
    submit: ({ vhost, name, ...exchange }) =>
      call("PUT", exchangePath(vhost, name), exchange).then(() => `The exchange ${name} is ready`),
  });
}

export default function exchanges(view) {
  const columns = () => [
    { label: "Name", sort: "name", cell: (one) => [exchangeLink(one.vhost, one.name), exchangeBadges(one)] },
    vhostColumn(view),
    { label: "Type", sort: "type", cell: (one) => one.type },
    { label: "Arguments", kind: "optional", cell: (one) => chips(one.arguments) },
    { label: "Bindings", sort: "bindings", kind: "number", cell: (one) => figure(one.bindings) },
  ];
  const toggle = ({ target }) => view.set({ all: target.checked, page: "" });
  const tools = () =>
    h(
      "label.check",
      h("input", { type: "checkbox", checked: Boolean(view.query.all), onchange: toggle }),
      "Show unused built-in ones",
    );
  return {
    title: "Exchanges",
    load: () =>
      loadPage(view, within("exchanges", view.vhost), { unused_built_in: view.query.all ? "" : "false" }),
    render: (result) => [
      heading(
        "Exchanges",
        "Where messages are published, and routed from",
        button("New exchange", () => create(view), "primary"),
      ),
      pagedList(
        view,
        "exchanges",
        columns(),
        result,
        empty("No exchanges", "You have access to no virtual host."),
        tools(),
      ),
    ],
  };
}
