import { call, get, path, within } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { POLICY_KEYS } from "../parts/arguments.js";
import { describeMessages, fetchQueueCounts } from "../parts/counts.js";
import { confirmDeletion, form } from "../parts/dialogs.js";
import { choice, nameField, pairs, text, vhostField } from "../parts/fields.js";
import { button, card, chips, code, empty, heading } from "../parts/layout.js";
import { table, vhostColumn } from "../parts/table.js";

const TARGETS = ["all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"];

const KINDS = [
  {
    list: "policies",
    noun: "policy",
    column: "policy",
    title: "Policies",
    role: "policymaker",
    about:
      "A policy sets limits, expiry or dead-lettering on every queue whose name matches, with no change to programs.",
  },
  {
    list: "operator-policies",
    noun: "operator policy",
    column: "operator_policy",
    title: "Operator policies",
    role: "administrator",
    about: "An operator policy caps what arguments and policies may ask for.",
  },
];

const urlOf = (kind, { vhost, name }) => path`${kind.list}/${vhost}/${name}`;

/** The messages of the queues that `policy` applies to, in words. Empty if there are none. */
async function describeGovernedMessages(kind, policy) {
  const queues = await fetchQueueCounts(policy.vhost);
  return describeMessages(queues.filter((queue) => queue[kind.column] === policy.name));
}

/** A policy can lower the limits of the queues that it matches, or replace one that sets their retention. */
async function getLossWarning(kind, previous, saved) {
  const matching =
    saved["apply-to"] === "exchanges"
      ? []
      : await fetchQueueCounts(saved.vhost, { name: saved.pattern, use_regex: true });
  const messages = describeMessages(matching) || (previous && (await describeGovernedMessages(kind, previous)));
  return (
    messages &&
    `The queues that this affects have ${messages}, and a lower length limit or less retention drops some. Save again to continue.`
  );
}

function edit(view, kind, policy) {
  let warnedValues = null;
  form(view, {
    title: policy ? `Change ${policy.name}` : `New ${kind.noun}`,
    intro: "It applies at once to what is there. A length limit or a TTL may drop messages.",
    fields: [
      !policy && nameField(),
      !policy && vhostField(view),
      text("pattern", "Pattern", {
        required: true,
        value: policy?.pattern,
        placeholder: "^orders\\.",
        hint: "A regular expression for names.",
      }),
      choice("apply-to", "Applies to", TARGETS, policy?.["apply-to"] ?? "queues"),
      text("priority", "Priority", {
        type: "number",
        value: policy?.priority ?? 0,
        required: true,
        hint: "Of those that match, only the highest applies.",
      }),
      pairs("definition", "Definition", "setting", policy?.definition ?? { "": "" }, POLICY_KEYS),
    ],
    action: "Save",
    async submit(values) {
      const saved = { ...policy, ...values };
      const warning = warnedValues !== JSON.stringify(saved) && (await getLossWarning(kind, policy, saved));
      warnedValues = JSON.stringify(saved);
      if (warning) throw new Error(warning);
      await call("PUT", urlOf(kind, saved), saved);
      return `Saved the ${kind.noun} ${saved.name}`;
    },
  });
}

function section(view, kind, policies) {
  async function remove(policy) {
    const messages = await describeGovernedMessages(kind, policy).catch(() => "an unknown number of messages");
    const consequence = messages
      ? `stops applying to queues with ${messages}. They lose the retention and limits that it sets.`
      : "stops applying to all that it matches.";
    confirmDeletion(view, kind.noun, policy.name, consequence, () => call("DELETE", urlOf(kind, policy)));
  }
  const columns = [
    { label: "Name", cell: (one) => [h("strong.name", one.name), h("small", code(one.pattern))] },
    vhostColumn(view),
    { label: "Applies to", kind: "optional", cell: (one) => one["apply-to"].replace("_", " ") },
    { label: "Definition", cell: (one) => chips(one.definition) },
    { label: "Priority", kind: "number optional", cell: (one) => count(one.priority) },
    view.may(kind.role) && {
      label: "",
      kind: "end",
      cell: (one) =>
        h(
          "div.actions",
          button("Change", () => edit(view, kind, one), "small"),
          button("Delete", () => remove(one), "small danger"),
        ),
    },
  ];
  return card(
    kind.title,
    kind !== KINDS[0] && view.may(kind.role) && button(`New ${kind.noun}`, () => edit(view, kind), "small"),
    policies.length ? table(columns, policies) : empty(`No ${kind.title.toLowerCase()}`, kind.about),
  );
}

export default function policies(view) {
  return {
    title: "Policies",
    load: () => Promise.all(KINDS.map(({ list }) => get(within(list, view.vhost)))),
    render: (lists) => [
      heading(
        "Policies",
        "Settings for many queues at once, by name",
        view.may("policymaker") && button("New policy", () => edit(view, KINDS[0]), "primary"),
      ),
      KINDS.map((kind, at) => section(view, kind, lists[at])),
    ],
  };
}
