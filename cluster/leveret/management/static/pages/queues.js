import { call, queuePath, within } from "../api.js";
import { duration } from "../format.js";
import { QUEUE_ARGUMENTS } from "../parts/arguments.js";
import { form } from "../parts/dialogs.js";
import { check, nameField, pairs, vhostField } from "../parts/fields.js";
import { badge, button, empty, figure, heading, queueLink, rateFigure, segments } from "../parts/layout.js";
import { loadPage, pagedList, vhostColumn } from "../parts/table.js";

export const findingBadges = ({ diagnosis }) =>
  diagnosis
    .filter(({ level }) => level === "warning")
    .map(({ code, text }) => badge(code.replace("_", " "), "warning", text));

const counted = (label, field, kind, tone) => ({
  label,
  sort: field,
  kind: `number ${kind}`,
  cell: (queue) => figure(queue[field], tone),
});

const rated = (label, field) => ({
  label,
  sort: `message_stats.${field}.rate`,
  kind: "number optional",
  cell: (queue) => rateFigure(queue.message_stats[field]),
});

function create(view) {
  form(view, {
    title: "New queue",
    action: "Create queue",
    fields: [
      nameField(),
      vhostField(view),
      check(
        "durable",
        "Durable",
        true,
        "Every queue is replicated and on disk. This must only match what programs declare.",
      ),
      check("auto_delete", "Delete it when its last consumer leaves", false),
      pairs("arguments", "Arguments", "argument", {}, QUEUE_ARGUMENTS),
    ],
    submit: ({ vhost, name, ...queue }) =>
      call("PUT", queuePath(vhost, name), queue).then(() => `The queue ${name} is ready`),
  });
}

export default function queues(view) {
  const columns = () => [
    {
      label: "Name",
      sort: "name",
      cell: (queue) => [queueLink(queue.vhost, queue.name), findingBadges(queue)],
    },
    vhostColumn(view),
    counted("Ready", "messages_ready", ""),
    counted("Held", "messages_unacknowledged", ""),
    counted("Delayed", "messages_delayed", "optional"),
    counted("Parked", "messages_parked", "optional", "warning"),
    counted("Consumers", "consumers", "optional"),
    {
      label: "Oldest",
      kind: "number optional",
      cell: ({ oldest_message_age: age }) => age !== null && duration(age),
    },
    rated("In", "publish_details"),
    rated("Acked", "ack_details"),
  ];
  const filters = [
    ["", "All"],
    ["true", "Needs attention"],
  ];
  return {
    title: "Queues",
    load: () => loadPage(view, within("queues", view.vhost), { attention: view.query.attention }),
    render: (result) => [
      heading(
        "Queues",
        "Where messages wait for consumers",
        button("New queue", () => create(view), "primary"),
      ),
      pagedList(
        view,
        "queues",
        columns(),
        result,
        view.query.attention
          ? empty(
              "Nothing is stuck",
              "No queue is paused, full, unread or stalled, and none has parked messages.",
            )
          : empty(
              "No queues yet",
              "Programs usually declare their own.",
              button("Make one here", () => create(view)),
            ),
        segments("Show", filters, view.query.attention ?? "", (attention) =>
          view.set({ attention, page: "" }),
        ),
      ),
    ],
  };
}
