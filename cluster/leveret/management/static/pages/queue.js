import { call, get, queryString, queuePath } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration, plural, rate } from "../format.js";
import { QUEUE_ARGUMENTS } from "../parts/arguments.js";
import { bindForm, bindingTable, FIRST_BINDINGS } from "../parts/bindings.js";
import { Browser, redriveForm } from "../parts/browser.js";
import { charts } from "../parts/chart.js";
import { describeMessages, getStateCounts, QUEUED_STATES } from "../parts/counts.js";
import { attempt, confirm, confirmDeletion, form } from "../parts/dialogs.js";
import { check, pairs, text } from "../parts/fields.js";
import {
  badge,
  button,
  callout,
  card,
  chips,
  code,
  empty,
  facts,
  figure,
  heading,
  muted,
  name,
  queueHref,
  stat,
} from "../parts/layout.js";
import { publishForm } from "../parts/publish.js";
import { table } from "../parts/table.js";

const SHOWN_CONSUMERS = 200;
const SUGGESTED_DELIVERY_LIMIT = 5;
const LENGTH_LIMITS = ["max-length", "max-length-bytes"];

export default function queue(view) {
  const [vhost, queueName] = view.names;
  const url = queuePath(vhost, queueName);
  const browser = new Browser(view, vhost, queueName);
  const browsing = view.query.tab === "messages";
  const acting = browsing ? browser.reloading : view;
  const messagesHref = (state) => queueHref(vhost, queueName, { tab: "messages", state });

  const pause = (paused) =>
    attempt(acting, () =>
      call("PATCH", url, { paused }).then(() => (paused ? "Paused deliveries" : "Resumed deliveries")),
    );

  const purge = (info) =>
    confirm(acting, {
      title: "Purge this queue?",
      intro: [
        code(queueName),
        ` loses every message that no consumer holds: ${describeMessages([info], QUEUED_STATES) || "none at present"}. This cannot be undone.`,
      ],
      action: "Purge",
      act: () => call("DELETE", `${url}/contents?delayed=true`).then(() => `Purged ${queueName}`),
    });

  function remove(info) {
    async function act({ careful }) {
      await call("DELETE", url + queryString({ "if-unused": careful }));
      location.hash = "#/queues";
    }
    const careful = check("careful", "Only if it has no consumers", true);
    confirmDeletion(
      view,
      "queue",
      queueName,
      `goes, with its bindings and ${describeMessages([info]) || "no messages"}.`,
      act,
      [careful],
    );
  }

  const edit = (info, suggestedArguments = {}) =>
    form(acting, {
      title: "Change arguments",
      intro: `The queue has ${describeMessages([info]) || "no messages"}. The change takes effect at once, and a lower length limit or less retention drops messages. Programs that declare the first arguments keep working.`,
      fields: [
        pairs(
          "arguments",
          "Arguments",
          "argument",
          { ...info.arguments, ...suggestedArguments },
          QUEUE_ARGUMENTS,
        ),
      ],
      action: "Save",
      async submit(values) {
        const removed = Object.fromEntries(Object.keys(info.arguments).map((key) => [key, null]));
        // Only what differs is sent: JSON would change the exact types of the rest.
        const differs = ([key, value]) => JSON.stringify(value) !== JSON.stringify(info.arguments[key]);
        const changes = Object.entries({ ...removed, ...values.arguments }).filter(differs);
        if (!changes.length) return "Nothing was changed";
        await call("PATCH", url, { arguments: Object.fromEntries(changes) });
        return "Changed the arguments";
      },
    });

  const rewind = () =>
    form(acting, {
      title: "Rewind",
      intro: "Retained messages from this time on become ready again, and are delivered once more.",
      fields: [text("time", "From", { type: "datetime-local", step: 1, required: true })],
      action: "Rewind",
      async submit({ time }) {
        const restored = await call("POST", `${url}/rewind`, { time: new Date(time).getTime() });
        return `Made ${plural(restored.count, "message")} ready again`;
      },
    });

  function suggestDeliveryLimit(info) {
    const limit = info.arguments["x-delivery-limit"];
    edit(info, { "x-delivery-limit": limit >= 0 ? limit : SUGGESTED_DELIVERY_LIMIT });
  }

  // An argument cannot raise a limit that a policy sets.
  const getLengthLimitRemedies = (info) => [
    LENGTH_LIMITS.some((key) => `x-${key}` in info.arguments) &&
      button("Change the limit", () => edit(info), "small"),
    LENGTH_LIMITS.some((key) => key in info.effective_policy_definition) &&
      h("a.button.small", { href: "#/policies" }, "Change the policy"),
  ];

  function remedies(finding, info) {
    // Only its own connection can browse or change an exclusive queue.
    if (info.exclusive) return h("a.button.small", { href: "#/connections" }, "See the connections");
    // The first message of an order key is held, or waits for a retry, or is ready.
    const counts = getStateCounts(info);
    const blockingState = ["held", "delayed"].find((state) => counts[state]) ?? "ready";
    const look = (label, state) => h("a.button.small", { href: messagesHref(state) }, label);
    const redrive = () =>
      redriveForm(acting, url, { state: "parked" }, `all ${plural(info.messages_parked, "parked message")}`);
    return {
      paused: button("Resume deliveries", () => pause(false), "small"),
      parked: [look("Look at them", "parked"), button("Redrive them", redrive, "small")],
      stalled: look("See who holds what", "held"),
      no_consumers: look("Look at them", "ready"),
      order_keys: look("See what they wait for", blockingState),
      delayed: look("See when they are due", "delayed"),
      full: getLengthLimitRemedies(info),
      redelivering: button("Set a limit", () => suggestDeliveryLimit(info), "small"),
    }[finding.code];
  }

  const head = (info) =>
    heading(
      queueName,
      [
        h("a", { href: "#/queues" }, "Queue"),
        " in ",
        name(vhost),
        badge(info.type),
        ["durable", "exclusive", "auto_delete"]
          .filter((flag) => info[flag])
          .map((flag) => badge(flag.replace("_", "-"))),
      ],
      button("Publish", () => publishForm(acting, vhost, { queue: queueName }), "primary"),
      button(info.paused ? "Resume" : "Pause", () => pause(!info.paused)),
      info.messages_retained > 0 && info.type !== "stream" && button("Rewind", rewind),
      button("Purge", () => purge(info), "danger"),
      button("Delete", () => remove(info), "danger"),
    );

  const tab = (label, href, current) => h("a", { href, "aria-current": current && "page" }, label);

  return {
    title: queueName,
    load: () =>
      browsing
        ? Promise.all([get(url), browser.isRead || browser.read()])
        : Promise.all([get(url), get(`${url}/history`), get(`${url}/bindings`, FIRST_BINDINGS)]),
    render: ([info, history, bindings]) => [
      head(info),
      h(
        "div.banners",
        { "data-key": "findings" },
        info.diagnosis.map((finding) =>
          callout(
            finding.level,
            h("div.remedy", h("span", finding.text), h("div.actions", [remedies(finding, info)])),
          ),
        ),
      ),
      stats(info, messagesHref),
      h(
        "nav.tabs",
        tab("Activity", queueHref(vhost, queueName), !browsing),
        tab("Messages", messagesHref(), browsing),
      ),
      browsing
        ? browser.render(info)
        : [
            charts(history),
            consumers(info.consumer_details),
            h(
              "div.columns",
              card(
                "Bindings",
                button(
                  "New binding",
                  () => bindForm(view, { vhost, destination: queueName, destination_type: "queue" }),
                  "small",
                ),
                bindingTable(view, "source", bindings),
              ),
              card(
                "Settings",
                button("Change arguments", () => edit(info), "small"),
                settings(info),
              ),
            ),
          ],
    ],
  };
}

function stats(info, messagesHref) {
  const age = info.oldest_message_age;
  return h(
    "div.stats",
    info.type === "stream"
      ? stat("Retained", count(info.messages_retained), {
          hint: "for replay",
          href: messagesHref("retained"),
        })
      : stat("Ready", count(info.messages_ready), {
          hint: `${rate(info.message_stats.publish_details.rate)} in`,
          href: messagesHref("ready"),
        }),
    stat("Held", count(info.messages_unacknowledged), {
      hint: `${rate(info.message_stats.ack_details.rate)} acked`,
      href: messagesHref("held"),
    }),
    stat("Delayed", count(info.messages_delayed), { hint: "due later", href: messagesHref("delayed") }),
    stat("Parked", count(info.messages_parked), {
      hint: "set aside",
      href: messagesHref("parked"),
      kind: info.messages_parked > 0 && "warning",
    }),
    stat("Oldest", age === null ? "–" : duration(age), { hint: `${bytes(info.message_bytes)} queued` }),
    stat("Consumers", count(info.consumers), { hint: info.paused ? "paused" : "on all nodes" }),
  );
}

function consumers(all) {
  const connection = ({ channel_details: { connection_name: name } }) =>
    h("a.name", { href: `#/connections${queryString({ name })}` }, name);
  const isFull = (one) => one.prefetch_count > 0 && one.messages_unacknowledged >= one.prefetch_count;
  const columns = [
    {
      label: "Tag",
      cell: (one) => [
        name(one.consumer_tag),
        !one.active && badge("standing by"),
        one.exclusive && badge("exclusive"),
        !one.ack_required && badge("no acks"),
        isFull(one) && badge("prefetch full", "held"),
      ],
    },
    { label: "Connection", kind: "optional", cell: connection },
    { label: "User", kind: "optional", cell: (one) => name(one.channel_details.user) },
    { label: "Holds", kind: "number", cell: (one) => figure(one.messages_unacknowledged) },
    {
      label: "Prefetch",
      kind: "number",
      cell: (one) => (one.prefetch_count ? count(one.prefetch_count) : muted("none")),
    },
  ];
  const fullestFirst = all.toSorted((a, b) =>
    all.length > SHOWN_CONSUMERS ? b.messages_unacknowledged - a.messages_unacknowledged : 0,
  );
  return card(
    "Consumers",
    all.length > SHOWN_CONSUMERS && muted(`The ${SHOWN_CONSUMERS} that hold most`),
    all.length
      ? table(columns, fullestFirst.slice(0, SHOWN_CONSUMERS))
      : empty("No consumers", "Messages wait here until a program consumes or pulls them."),
  );
}

function settings(info) {
  const totals = info.message_stats;
  const policies = [info.policy, info.operator_policy].filter(Boolean).join(", ");
  return facts([
    ["Arguments", Object.keys(info.arguments).length ? chips(info.arguments) : muted("None")],
    [
      "Policy",
      policies
        ? [h("a", { href: "#/policies" }, policies), " ", chips(info.effective_policy_definition)]
        : muted("None"),
    ],
    [
      "Replicas",
      info.members.map((node) =>
        badge(node === info.leader ? `${node} leads` : node, node === info.leader && "good"),
      ),
    ],
    [
      "So far",
      ["publish", "ack", "dead_lettered", "discarded", "deduplicated", "refused"]
        .filter((key) => totals[key] || key === "publish")
        .map(
          (key) => `${count(totals[key])} ${{ publish: "in", ack: "acked" }[key] ?? key.replace("_", "-")}`,
        )
        .join(", "),
    ],
  ]);
}
