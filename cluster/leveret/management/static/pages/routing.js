import { call, exchangePath, get, within } from "../api.js";
import { h } from "../dom.js";
import { count, exchangeName, plural, sentence, valueText } from "../format.js";
import { bindForm } from "../parts/bindings.js";
import { pairs } from "../parts/fields.js";
import { graph } from "../parts/graph.js";
import {
  afterTyping,
  button,
  callout,
  card,
  empty,
  heading,
  muted,
  queueHref,
  queueLink,
  select,
} from "../parts/layout.js";
import { publishForm } from "../parts/publish.js";

const MOST_EDGES = 120;
const NAMED_QUEUES = 20;

const identity = (binding) =>
  JSON.stringify([binding.source, binding.destination_type, binding.destination, binding.properties_key]);

export default function routing(view) {
  const headers = pairs("headers", "Headers", "header");
  headers.element.dataset.own = "";
  headers.element.oninput = () => afterTyping(view.refresh);
  let topology = null;

  async function load() {
    const vhost = view.query.vhost || view.likelyVhost;
    if (vhost === undefined) return null;
    if (topology?.vhost !== vhost) {
      const [exchanges, bindings] = await Promise.all([
        get(within("exchanges", vhost)),
        get(within("bindings", vhost), { implicit: "false" }),
      ]);
      topology = { vhost, exchanges, bindings };
    }
    const { exchanges } = topology;
    const busiest = exchanges.filter((one) => one.name).toSorted((a, b) => b.bindings - a.bindings)[0];
    const source = (exchanges.find((one) => (one.name || "amq.default") === view.query.exchange) ?? busiest)
      .name;
    const trial = { ...topology, source, key: view.query.key ?? "", queues: [], matching: [] };
    try {
      const found = await call("POST", `${exchangePath(vhost, source)}/route`, {
        routing_key: trial.key,
        headers: headers.read(),
      });
      return { ...trial, queues: found.queues, matching: found.bindings };
    } catch (error) {
      return { ...trial, problem: error.message };
    }
  }

  const reloading = {
    refresh() {
      topology = null;
      view.refresh();
    },
  };

  function render(trial) {
    if (!trial)
      return [
        heading("Routing"),
        h("section.card", empty("Nothing to show", "You have access to no virtual host.")),
      ];
    const { vhost, source, key } = trial;
    const field = (label, control) => h("label.field", h("span", label), control);
    const sources = trial.exchanges.map(({ name, type }) => [
      name || "amq.default",
      `${exchangeName(name)} · ${type}`,
    ]);
    const oninput = ({ target }) => afterTyping(() => target.isConnected && view.set({ key: target.value }));
    const { nodes, edges, omitted } = picture(trial);
    return [
      heading(
        "Routing",
        "Type a key and headers to see which queues would get the message. Nothing is published.",
        button("New binding", () => bindForm(reloading, { vhost }), "primary"),
      ),
      h(
        "section.card.trial",
        h(
          "div.controls",
          field(
            "Virtual host",
            select({}, view.pulse.vhosts, vhost, (vhost) => view.set({ vhost, exchange: "" })),
          ),
          field(
            "Exchange",
            select({}, sources, source || "amq.default", (exchange) => view.set({ exchange })),
          ),
          field(
            "Routing key",
            h("input", {
              type: "search",
              value: key,
              placeholder: "orders.eu.created",
              spellcheck: "false",
              oninput,
            }),
          ),
        ),
        headers.element.isConnected ? h("fieldset") : headers.element,
        h(
          "div",
          { role: "status", "data-key": "verdict" },
          verdict(trial, () => publishForm(view, vhost, { exchange: source, key, headers: headers.read() })),
        ),
      ),
      card(
        "Exchanges and queues",
        omitted > 0 && muted(`${count(omitted)} more bindings are not drawn`),
        edges.length
          ? graph(nodes, edges)
          : empty("No bindings yet", "Bind a queue to an exchange, and the way between them is drawn here."),
      ),
    ];
  }

  return { title: "Routing", still: true, load, render };
}

function verdict({ vhost, queues, problem }, publish) {
  if (problem) return callout("bad", sentence(problem));
  if (!queues.length) return callout("note", "No queue would get this message.");
  const links = queues.slice(0, NAMED_QUEUES).map((queue, at) => [at > 0 && ", ", queueLink(vhost, queue)]);
  const text = h(
    "span",
    h("strong", `${plural(queues.length, "queue")} would get it: `),
    links,
    queues.length > NAMED_QUEUES && ", …",
  );
  return callout("good", h("div.remedy", text, button("Publish one", publish, "small")));
}

function allEdges({ exchanges, bindings, matching, source, queues }) {
  const matches = new Set(matching.map(identity));
  const matched = new Set(matching.map((binding) => binding.source));
  const names = new Set(exchanges.map(({ name }) => name));
  const label = ({ routing_key, arguments: table }) =>
    [
      routing_key,
      ...Object.entries(table)
        .filter(([name]) => name !== "x-match")
        .map(([name, value]) => `${name}=${valueText(value)}`),
    ]
      .filter(Boolean)
      .join(" ");
  return [
    ...bindings.map((one) => ({
      from: `e${one.source}`,
      to: one.destination_type[0] + one.destination,
      label: label(one),
      matches: matches.has(identity(one)),
    })),
    ...exchanges
      .filter((one) => names.has(one.alternate_exchange))
      .map((one) => ({
        from: `e${one.name}`,
        to: `e${one.alternate_exchange}`,
        label: "if nothing matches",
        dashed: true,
        matches: !matched.has(one.name),
      })),
    ...(source ? [] : queues.map((queue) => ({ from: "e", to: `q${queue}`, label: queue, matches: true }))),
  ];
}

function reach(start, edges) {
  const outgoing = Map.groupBy(edges, (edge) => edge.from);
  const reached = new Set([start]);
  for (const id of reached) for (const edge of outgoing.get(id) ?? []) reached.add(edge.to);
  return reached;
}

/** With too much to draw, the message's way goes first, and then what else its exchange leads to. */
function picture(trial) {
  const start = `e${trial.source}`;
  const all = allEdges(trial);
  const lit = reach(start, trial.problem ? [] : all.filter((edge) => edge.matches));
  const near = reach(start, all);
  for (const edge of all) edge.lit = edge.matches && lit.has(edge.from) && lit.has(edge.to);
  const rank = (edge) => (edge.lit ? 0 : near.has(edge.from) ? 1 : 2);
  const kept = new Set(all.toSorted((a, b) => rank(a) - rank(b)).slice(0, MOST_EDGES));
  const edges = all.filter((edge) => kept.has(edge));
  const types = new Map(trial.exchanges.map(({ name, type }) => [name, type]));
  const nodes = [...new Set([start, ...edges.flatMap((edge) => [edge.from, edge.to])])].map((id) => {
    const [isQueue, name] = [id[0] === "q", id.slice(1)];
    const href = isQueue ? queueHref(trial.vhost, name) : `#/${exchangePath(trial.vhost, name)}`;
    return {
      id,
      isQueue,
      href,
      name: exchangeName(name),
      kind: isQueue ? "queue" : `${types.get(name)} exchange`,
      lit: lit.has(id),
    };
  });
  return { nodes, edges, omitted: all.length - edges.length };
}
