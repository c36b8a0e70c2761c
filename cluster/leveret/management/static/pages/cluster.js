import { get } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration, plural } from "../format.js";
import { badge, callout, card, facts, heading, muted, name } from "../parts/layout.js";
import { table } from "../parts/table.js";

const NOTABLE_LAG = 1000;

export default function cluster() {
  let before = new Map();

  async function load() {
    const status = await get("cluster");
    for (const node of status.nodes) {
      const earlier = before.get(node.name);
      if (node.uptime > earlier?.uptime) {
        node.processor = (1000 * (node.cpu_seconds - earlier.cpu_seconds)) / (node.uptime - earlier.uptime);
      }
    }
    before = new Map(status.nodes.map((node) => [node.name, node]));
    return status;
  }

  return {
    title: "Cluster",
    load,
    render: (status) => [
      heading("Cluster", `As ${status.node} sees it`),
      h(
        "div.nodes",
        status.nodes.map((node) => nodeCard(node, status)),
      ),
      card("Replication", muted("Each virtual host is one replicated log"), logs(status)),
    ],
  };
}

const meter = (share, alarmed) =>
  h(
    "div.meter",
    { class: alarmed && "bad" },
    h("div", { style: `width: ${Math.min(100, 100 * share).toFixed(1)}%` }),
  );

function nodeCard(node, status) {
  const alarms = Object.values(node.alarms);
  const [state, kind] = !node.running
    ? ["down", "bad"]
    : alarms.length
      ? ["alarm", "warning"]
      : ["up", "good"];
  const leads = status.vhosts.filter((vhost) => vhost.leader === node.name).length;
  if (node.uptime === undefined) {
    const text = node.running
      ? "It is linked, but slow to answer."
      : `${status.node} cannot reach it. When it returns, it catches up by itself.`;
    return card(node.name, badge(state, kind), h("div.empty", h("p", text)));
  }
  return card(
    node.name,
    badge(state, kind),
    alarms.map((reason) => callout("warning", `It ${reason}.`)),
    facts([
      [
        "Processor",
        node.processor === undefined
          ? muted("measuring")
          : [`${count(100 * node.processor)}% of a core`, meter(node.processor)],
      ],
      [
        "Memory",
        [
          bytes(node.mem_used),
          node.mem_limit > 0 && [
            muted(` of ${bytes(node.mem_limit)}`),
            meter(node.mem_used / node.mem_limit, node.mem_alarm),
          ],
        ],
      ],
      ["Disk free", [bytes(node.disk_free), h("small", `alarm below ${bytes(node.disk_free_limit)}`)]],
      ["Leads", plural(leads, "virtual host")],
      ["Connections", count(node.connections)],
      ["Up for", [duration(node.uptime), muted(` · v${node.version}`)]],
      ...Object.entries(node.addresses).map(([protocol, address]) => [protocol, h("code", address)]),
    ]),
  );
}

function replica(log, node) {
  const lag = log.lag[node.name];
  if (!node.running) return badge("down", "bad");
  if (lag === undefined) return muted("–");
  if (log.leader === node.name) return badge("leader", "good");
  if (!log.members.includes(node.name)) return badge("joining", "warning");
  return lag
    ? badge(`${count(lag)} behind`, lag > NOTABLE_LAG && "warning", "Log entries")
    : badge("in step");
}

function logs({ nodes, catalog, vhosts }) {
  const title = (log) => [
    log === catalog ? muted("Users and members") : name(log.name),
    log.problem && h("small.bad", log.problem),
  ];
  return table(
    [
      { label: "Log", cell: title },
      ...nodes.map((node) => ({ label: node.name, cell: (log) => replica(log, node) })),
      { label: "Term", kind: "number optional", cell: (log) => count(log.term) },
      {
        label: "Entries",
        kind: "number optional",
        cell: (log) => count(Math.max(0, ...Object.values(log.applied))),
      },
    ],
    [...vhosts, catalog],
  );
}
