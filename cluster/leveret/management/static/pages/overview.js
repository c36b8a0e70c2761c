import { get, ofVhost, within } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { charts } from "../parts/chart.js";
import { icon } from "../parts/icons.js";
import {
  card,
  empty,
  figure,
  heading,
  muted,
  queueHref,
  queueLink,
  rateFigure,
  stat,
} from "../parts/layout.js";
import { table } from "../parts/table.js";
import { findingBadges } from "./queues.js";

const SHOWN = 6;

export default function overview(view) {
  const top = (query) =>
    get(within("queues", view.vhost), { page: 1, page_size: SHOWN, sort_reverse: true, ...query });
  return {
    title: "Overview",
    load: () =>
      Promise.all([
        get(ofVhost("overview", view.vhost)),
        get(ofVhost("history", view.vhost)),
        top({ attention: true, sort: "messages" }),
        top({ sort: "message_stats.publish_details.rate" }),
        top({ sort: "messages_ready" }),
      ]),
    render: ([summary, history, troubled, fastest, deepest]) => [
      heading(
        "Overview",
        view.vhost ? `Virtual host ${view.vhost}` : plural(view.pulse.vhosts.length, "virtual host"),
      ),
      stats(view, summary),
      charts(history),
      h("div.columns", attention(troubled), traffic(busiest(fastest.items, deepest.items))),
    ],
  };
}

function stats(view, { queue_totals: queued, object_totals: objects }) {
  const sorted = (sort) => `#/queues?sort=${sort}&sort_reverse=true`;
  const { nodes, nodes_down: down } = view.pulse;
  return h(
    "div.stats",
    stat("Ready", count(queued.messages_ready), {
      hint: `in ${plural(objects.queues, "queue")}`,
      href: sorted("messages_ready"),
    }),
    stat("Held", count(queued.messages_unacknowledged), {
      hint: `by ${plural(objects.consumers, "consumer")}`,
      href: sorted("messages_unacknowledged"),
    }),
    stat("Delayed", count(queued.messages_delayed), { hint: "due later", href: sorted("messages_delayed") }),
    stat("Parked", count(queued.messages_parked), {
      hint: "set aside",
      href: sorted("messages_parked"),
      kind: queued.messages_parked > 0 && "warning",
    }),
    stat("Connections", count(objects.connections), {
      hint: plural(objects.channels, "channel"),
      href: "#/connections",
    }),
    stat("Nodes up", `${nodes - down.length} of ${nodes}`, {
      hint: down.length ? `${down.join(", ")} down` : "all in touch",
      href: view.may("monitoring") && "#/cluster",
      kind: down.length > 0 && "bad",
    }),
  );
}

function attention({ items, total_count }) {
  const row = (queue) =>
    h(
      "a.finding",
      { href: queueHref(queue.vhost, queue.name) },
      h("div", h("div", h("strong.name", queue.name), findingBadges(queue)), muted(queue.diagnosis[0]?.text)),
      icon("chevron"),
    );
  return card(
    "Needs attention",
    total_count > SHOWN && h("a", { href: "#/queues?attention=true" }, `All ${count(total_count)}`),
    items.length
      ? items.map(row)
      : empty(
          "Nothing is stuck",
          "A queue shows here when it is paused, full, unread or stalled, or has parked messages.",
        ),
  );
}

// Idle queues all have the same rate, so the deepest take the places that are left.
function busiest(fastest, deepest) {
  const flowing = fastest.filter((queue) => queue.message_stats.publish_details.rate > 0);
  const isFlowing = ({ vhost, name }) => flowing.some((one) => one.vhost === vhost && one.name === name);
  return [...flowing, ...deepest.filter((queue) => !isFlowing(queue))].slice(0, SHOWN);
}

function traffic(items) {
  const columns = [
    { label: "Queue", cell: (queue) => queueLink(queue.vhost, queue.name) },
    { label: "Ready", kind: "number", cell: (queue) => figure(queue.messages_ready) },
    { label: "In", kind: "number", cell: (queue) => rateFigure(queue.message_stats.publish_details) },
    { label: "Acked", kind: "number optional", cell: (queue) => rateFigure(queue.message_stats.ack_details) },
  ];
  return card(
    "Busiest queues",
    h("a", { href: "#/queues" }, "All queues"),
    items.length
      ? table(columns, items)
      : empty("No queues yet", "Programs usually declare their own. You can also make one under Queues."),
  );
}
