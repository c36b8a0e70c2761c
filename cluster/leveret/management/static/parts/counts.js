// How many messages queues have, for the dialogs that can destroy them.

import { get, within } from "../api.js";
import { count, plural } from "../format.js";

export const QUEUED_STATES = ["ready", "waiting", "delayed", "parked"];
export const ALL_STATES = ["ready", "waiting", "held", "delayed", "parked", "retained"];

const COUNT_COLUMNS = ["ready", "waiting", "unacknowledged", "delayed", "parked", "retained"]
  .map((state) => `messages_${state}`)
  .join(",");

export const getStateCounts = (queue) => ({
  ready: queue.messages_ready - queue.messages_waiting,
  waiting: queue.messages_waiting,
  held: queue.messages_unacknowledged,
  delayed: queue.messages_delayed,
  parked: queue.messages_parked,
  retained: queue.messages_retained,
});

/** The queues of `vhost` that pass `filter`, with their counts and the names of their policies. */
export const fetchQueueCounts = (vhost, filter = {}) =>
  get(within("queues", vhost), { ...filter, columns: `policy,operator_policy,${COUNT_COLUMNS}` });

/** Such as "5 messages (3 ready, 2 parked)". Empty if `queues` have no message in `states`. */
export function describeMessages(queues, states = ALL_STATES) {
  const counts = queues.map(getStateCounts);
  const sum = (getValue) => counts.reduce((total, one) => total + getValue(one), 0);
  const totals = states.map((state) => [state, sum((one) => one[state])]).filter(([, total]) => total);
  if (!totals.length) return "";
  // A queue that retains counts a message as retained while it is also ready, waiting or held.
  const overlap = states.includes("retained")
    ? sum((one) => Math.min(one.retained, one.ready + one.waiting + one.held))
    : 0;
  const messageCount = totals.reduce((all, [, total]) => all + total, -overlap);
  const breakdown = totals.map(([state, total]) => `${count(total)} ${state}`).join(", ");
  return `${plural(messageCount, "message")} (${breakdown})`;
}
