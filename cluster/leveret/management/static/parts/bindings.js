// The bindings of a queue or an exchange: listing, adding and removing them.

import { call, get, path, within } from "../api.js";
import { h } from "../dom.js";
import { exchangeName } from "../format.js";
import { BINDING_ARGUMENTS } from "./arguments.js";
import { confirm, form } from "./dialogs.js";
import { choice, pairs, text } from "./fields.js";
import { button, chips, code, exchangeLink, muted, queueLink } from "./layout.js";
import { table } from "./table.js";

export const FIRST_BINDINGS = { page: 1, page_size: 200 };

const between = ({ vhost, source, destination, destination_type }) =>
  path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}`;

/** `fixed` has the virtual host, and the ends that are already known. */
export async function bindForm(view, fixed) {
  const names = async (list) => {
    const found = await get(within(list, fixed.vhost), { page: 1, page_size: 200, columns: "name" }).catch(
      () => null,
    );
    return (found?.items ?? []).map(({ name }) => name).filter(Boolean);
  };
  const [exchanges, queues] = await Promise.all([
    names("exchanges"),
    fixed.destination ? [] : names("queues"),
  ]);
  form(view, {
    title: "New binding",
    action: "Bind",
    fields: [
      !fixed.source && text("source", "From exchange", { required: true, suggestions: exchanges }),
      !fixed.destination && choice("destination_type", "To a", ["queue", "exchange"], "queue"),
      !fixed.destination &&
        text("destination", "Named", { required: true, suggestions: [...queues, ...exchanges] }),
      text("routing_key", "Routing key", {
        hint: "In a topic exchange, * stands for one word and # for any number.",
      }),
      pairs("arguments", "Arguments", "argument", {}, BINDING_ARGUMENTS),
    ],
    async submit(values) {
      const binding = { ...fixed, ...values };
      await call("POST", between(binding), binding);
      return `Bound ${binding.destination} to ${binding.source}`;
    },
  });
}

function unbind(view, binding) {
  confirm(view, {
    title: "Remove this binding?",
    intro: [
      code(binding.destination),
      " will get no more messages from ",
      code(binding.source),
      " through it.",
    ],
    action: "Unbind",
    async act() {
      await call("DELETE", `${between(binding)}/${encodeURIComponent(binding.properties_key)}`);
      return `Unbound ${binding.destination} from ${exchangeName(binding.source)}`;
    },
  });
}

const END = {
  source: { label: "From", cell: (row) => exchangeLink(row.vhost, row.source) },
  destination: {
    label: "To",
    cell: (row) =>
      row.destination_type === "queue"
        ? queueLink(row.vhost, row.destination)
        : [exchangeLink(row.vhost, row.destination), muted(" exchange")],
  },
};

export function bindingTable(view, end, { items, total_count }) {
  const columns = [
    END[end],
    {
      label: "Routing key",
      cell: (row) => [row.routing_key && code(row.routing_key), " ", chips(row.arguments)],
    },
    {
      label: "",
      kind: "end",
      cell: (row) => row.source && button("Unbind", () => unbind(view, row), "small"),
    },
  ];
  return [
    table(columns, items),
    total_count > items.length && h("div.pager", muted(`The first ${items.length} of ${total_count}`)),
  ];
}
