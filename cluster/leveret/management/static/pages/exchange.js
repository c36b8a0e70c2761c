import { call, exchangePath, get, queryString } from "../api.js";
import { h } from "../dom.js";
import { exchangeName, plural } from "../format.js";
import { bindForm, bindingTable, FIRST_BINDINGS } from "../parts/bindings.js";
import { confirmDeletion } from "../parts/dialogs.js";
import {
  badge,
  button,
  card,
  chips,
  empty,
  exchangeLink,
  facts,
  heading,
  muted,
  name,
} from "../parts/layout.js";
import { publishForm } from "../parts/publish.js";
import { exchangeBadges, isBuiltIn } from "./exchanges.js";

export default function exchange(view) {
  const [vhost, named] = view.names;
  const source = named === "amq.default" ? "" : named;
  const url = exchangePath(vhost, source);
  const bind = () => bindForm(view, { vhost, source });

  const remove = (info) =>
    confirmDeletion(
      view,
      "exchange",
      source,
      `goes, with its ${plural(info.bindings, "binding")}.`,
      async () => {
        await call("DELETE", url);
        location.hash = "#/exchanges";
      },
    );

  return {
    title: exchangeName(source),
    load: () =>
      Promise.all([
        get(url),
        ...["source", "destination"].map((end) => get(`${url}/bindings/${end}`, FIRST_BINDINGS)),
      ]),
    render: ([info, outgoing, incoming]) => [
      heading(
        exchangeName(source),
        [
          h("a", { href: "#/exchanges" }, "Exchange"),
          " in ",
          name(vhost),
          badge(info.type),
          exchangeBadges(info),
        ],
        !info.internal && button("Publish", () => publishForm(view, vhost, { exchange: source }), "primary"),
        h("a.button", { href: `#/routing${queryString({ vhost, exchange: named })}` }, "Try a routing key"),
        !isBuiltIn(source) && button("Delete", () => remove(info), "danger"),
      ),
      card(
        "Sends to",
        source && button("New binding", bind, "small"),
        outgoing.items.length
          ? bindingTable(view, "destination", outgoing)
          : empty("No bindings", "Until a queue is bound to it, no message published here is kept."),
      ),
      incoming.items.length > 0 && card("Gets from", null, bindingTable(view, "source", incoming)),
      card(
        "Settings",
        null,
        facts([
          ["Durable", info.durable ? "Yes" : "No"],
          ["Arguments", Object.keys(info.arguments).length ? chips(info.arguments) : muted("None")],
          ["Policy", info.policy ? h("a", { href: "#/policies" }, info.policy) : muted("None")],
          [
            "If nothing matches",
            info.alternate_exchange
              ? exchangeLink(vhost, info.alternate_exchange)
              : muted("The message is unroutable"),
          ],
        ]),
      ),
    ],
  };
}
