import { call, get, path } from "../api.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { describeMessages, fetchQueueCounts } from "../parts/counts.js";
import { confirmDeletion, form } from "../parts/dialogs.js";
import { nameField, text } from "../parts/fields.js";
import { button, empty, figure, heading, name, rateFigure } from "../parts/layout.js";
import { limitBadges, limitsForm } from "../parts/limits.js";
import { loadPage, pagedList } from "../parts/table.js";

function create(view) {
  form(view, {
    title: "New virtual host",
    intro: "You get every permission in it. Give other users theirs under Users.",
    fields: [nameField()],
    action: "Create virtual host",
    submit: ({ name }) => call("PUT", path`vhosts/${name}`).then(() => `The virtual host ${name} is ready`),
  });
}

const limit = (view, vhost, limits) =>
  limitsForm(view, vhost, path`vhost-limits/${vhost}`, ["max-queues", "max-connections"], limits);

async function remove(view, vhost) {
  const contents = await fetchQueueCounts(vhost.name).then(
    (queues) => `${plural(queues.length, "queue")}, ${describeMessages(queues) || "no messages"}`,
    () => "its messages, which cannot be counted at present,",
  );
  const consequence = `goes, with ${contents} and all else in it.`;
  async function act({ typed }) {
    if (typed !== vhost.name) throw new Error("That is not its name.");
    await call("DELETE", path`vhosts/${vhost.name}`);
  }
  confirmDeletion(view, "virtual host", vhost.name, consequence, act, [
    text("typed", "Type its name to confirm", { required: true }),
  ]);
}

export default function vhosts(view) {
  function enter(vhost) {
    view.chooseVhost(vhost);
    location.hash = "#/queues";
  }
  const columns = (limits) => [
    {
      label: "Name",
      sort: "name",
      cell: (one) => [
        button(name(one.name), () => enter(one.name), "link"),
        limitBadges(limits.get(one.name)),
      ],
    },
    {
      label: "Queues",
      sort: "queues",
      kind: "number",
      cell: (one) => one.queues !== null && figure(one.queues),
    },
    {
      label: "Ready",
      sort: "messages_ready",
      kind: "number optional",
      cell: (one) => figure(one.messages_ready),
    },
    {
      label: "Held",
      sort: "messages_unacknowledged",
      kind: "number optional",
      cell: (one) => figure(one.messages_unacknowledged),
    },
    { label: "In", kind: "number optional", cell: (one) => rateFigure(one.message_stats.publish_details) },
    { label: "Acked", kind: "number optional", cell: (one) => rateFigure(one.message_stats.ack_details) },
    view.may("administrator") && {
      label: "",
      kind: "end",
      cell: (one) =>
        h(
          "div.actions",
          button("Limits", () => limit(view, one.name, limits.get(one.name)), "small"),
          button("Delete", () => remove(view, one), "small danger"),
        ),
    },
  ];
  return {
    title: "Virtual hosts",
    load: () => Promise.all([loadPage(view, "vhosts"), get("vhost-limits")]),
    render: ([result, limits]) => [
      heading(
        "Virtual hosts",
        "Each has its own queues, exchanges, permissions and log",
        view.may("administrator") && button("New virtual host", () => create(view), "primary"),
      ),
      pagedList(
        view,
        "virtual hosts",
        columns(new Map(limits.map(({ vhost, value }) => [vhost, value]))),
        result,
        empty("No virtual hosts", "An administrator can make one, or give you permissions in one."),
      ),
    ],
  };
}
