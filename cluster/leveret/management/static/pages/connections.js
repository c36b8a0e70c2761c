import { call, get, ofVhost, path } from "../api.js";
import { h } from "../dom.js";
import { count, duration, moment, valueText } from "../format.js";
import { confirm, inform } from "../parts/dialogs.js";
import { badge, button, code, empty, facts, figure, heading, muted, name } from "../parts/layout.js";
import { loadPage, pagedList, table, vhostColumn } from "../parts/table.js";

const urlOf = (connection) => path`connections/${connection.name}`;

function close(view, connection) {
  confirm(view, {
    title: "Close this connection?",
    intro: [
      code(connection.name),
      " is cut off. What it holds is requeued, and its exclusive queues are deleted.",
    ],
    action: "Close connection",
    act: () => call("DELETE", urlOf(connection)).then(() => "Closed the connection"),
  });
}

async function describe(connection) {
  const channels = await get(`${urlOf(connection)}/channels`).catch(() => []);
  const { capabilities, ...properties } = connection.client_properties;
  const columns = [
    { label: "Channel", cell: (one) => count(channels.indexOf(one) + 1) },
    { label: "Consumers", kind: "number", cell: (one) => figure(one.consumer_count) },
    { label: "Holds", kind: "number", cell: (one) => figure(one.messages_unacknowledged) },
    { label: "Prefetch", kind: "number", cell: (one) => figure(one.prefetch_count) },
  ];
  inform(connection.name, [
    facts([
      ["User", connection.user],
      ["Virtual host", connection.vhost],
      ["Node", connection.node],
      ["Opened", moment(connection.connected_at)],
      ...Object.entries(properties).map(([key, value]) => [key, valueText(value)]),
    ]),
    channels.length > 0 && table(columns, channels),
  ]);
}

export default function connections(view) {
  const title = (one) => valueText(one.user_provided_name ?? one.client_properties.product ?? "") || one.name;
  const columns = () => [
    {
      label: "Client",
      sort: "name",
      cell: (one) => [
        button(name(title(one)), () => describe(one), "link"),
        one.state === "blocked" && badge("blocked", "bad"),
        h("small.name", one.name),
      ],
    },
    { label: "User", sort: "user", cell: (one) => name(one.user) },
    vhostColumn(view),
    { label: "Protocol", sort: "protocol", kind: "optional", cell: (one) => one.protocol },
    { label: "Node", sort: "node", kind: "optional", cell: (one) => one.node },
    { label: "Channels", sort: "channels", kind: "number optional", cell: (one) => figure(one.channels) },
    {
      label: "Holds",
      sort: "messages_unacknowledged",
      kind: "number optional",
      cell: (one) => figure(one.messages_unacknowledged),
    },
    {
      label: "Open for",
      kind: "number optional",
      cell: (one) => muted(duration(Date.now() - one.connected_at)),
    },
    { label: "", kind: "end", cell: (one) => button("Close", () => close(view, one), "small danger") },
  ];
  return {
    title: "Connections",
    load: () => loadPage(view, ofVhost("connections", view.vhost), { name: "", search: view.query.name }),
    render: (result) => [
      heading(
        "Connections",
        view.may("monitoring") ? "The clients of every node" : "Your own, on every node",
      ),
      pagedList(
        view,
        "connections",
        columns(),
        result,
        empty("No clients are connected", "Programs connect to any node, with AMQP 0-9-1, gRPC or STOMP."),
      ),
    ],
  };
}
