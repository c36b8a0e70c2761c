import { call, path } from "../api.js";
import { h } from "../dom.js";
import { confirm, confirmDeletion, form } from "../parts/dialogs.js";
import { choice, nameField, text, vhostField } from "../parts/fields.js";
import { icon } from "../parts/icons.js";
import { badge, button, code, heading, muted, name } from "../parts/layout.js";
import { limitBadges, limitsForm } from "../parts/limits.js";
import { loadPage, pagedList } from "../parts/table.js";

const ROLES = [
  ["", "None: programs only, no console"],
  ["management", "management: the console, for its own virtual hosts"],
  ["policymaker", "policymaker: that, and their policies"],
  ["monitoring", "monitoring: sees the whole cluster and its metrics"],
  ["administrator", "administrator: everything"],
];

const RIGHTS = {
  configure: "Queues and exchanges that it may declare and delete.",
  write: "Exchanges that it may publish to, and queues that it may bind.",
  read: "Queues that it may consume, browse and purge, and exchanges that it may bind from.",
};

function edit(view, user) {
  const tags = user?.tags.join(",") ?? "";
  const roles = ROLES.some(([value]) => value === tags) ? ROLES : [...ROLES, tags];
  form(view, {
    title: user ? `Change ${user.name}` : "New user",
    fields: [
      !user && nameField(),
      text("password", "Password", {
        type: "password",
        autocomplete: "new-password",
        required: !user,
        hint: user && "Leave it empty to keep the present one.",
      }),
      choice("tags", "Tag", roles, tags),
    ],
    action: user ? "Save" : "Create user",
    async submit({ name = user.name, password, tags }) {
      const url = path`users/${name}`;
      // The same request would replace another user's password.
      if (!user && (await call("GET", url).catch(() => null)))
        throw new Error("There is a user of that name already.");
      // A request without a password clears it, so an unchanged password is sent back as its hash.
      const credentials = password
        ? { password }
        : await call("GET", `${url}?columns=password_hash,hashing_algorithm`);
      await call("PUT", url, { ...credentials, tags });
      return `Saved the user ${name}`;
    },
  });
}

function permit(view, user, given) {
  form(view, {
    title: `Permissions of ${user}${given ? ` in ${given.vhost}` : ""}`,
    intro: [
      "Each is a regular expression for names. ",
      code(".*"),
      " allows all, and an empty one allows none.",
    ],
    fields: [
      !given && vhostField(view),
      ...Object.entries(RIGHTS).map(([right, hint]) =>
        text(right, right[0].toUpperCase() + right.slice(1), { value: given?.[right] ?? ".*", hint }),
      ),
    ],
    action: "Save permissions",
    submit: ({ vhost = given.vhost, ...rights }) =>
      call("PUT", path`permissions/${vhost}/${user}`, rights).then(() => `Saved the permissions of ${user}`),
  });
}

function revoke(view, { user, vhost }) {
  confirm(view, {
    title: "Take this virtual host away?",
    intro: [code(user), " loses all access to ", code(vhost), ", and its connections there are closed."],
    action: "Revoke",
    act: () => call("DELETE", path`permissions/${vhost}/${user}`).then(() => `Revoked ${vhost} from ${user}`),
  });
}

function grant(view, given) {
  const rights = Object.keys(RIGHTS).filter((right) => given[right]);
  const narrowed = rights.some((right) => given[right] !== ".*");
  const summary = narrowed ? "some names" : rights.length === 3 ? "all" : rights.join(", ") || "nothing";
  return chip(
    given.vhost,
    summary,
    () => permit(view, given.user, given),
    () => revoke(view, given),
  );
}

const chip = (label, summary, change, remove) =>
  h(
    "span.grant",
    button([name(label), muted(` ${summary}`)], change),
    button(icon("close"), remove, "", { "aria-label": `Remove ${label}` }),
  );

function narrow(view, user, given) {
  form(view, {
    title: `Topic permissions of ${user}`,
    intro: "Each is a regular expression for the routing keys that the user may use in one topic exchange.",
    fields: [
      !given && vhostField(view),
      !given && text("exchange", "Exchange", { required: true, value: "amq.topic" }),
      text("write", "Write", { value: given?.write ?? ".*", hint: "Keys that it may publish with." }),
      text("read", "Read", { value: given?.read ?? ".*", hint: "Keys that it may bind with." }),
    ],
    action: "Save topic permissions",
    async submit(values) {
      const saved = { ...given, ...values };
      await call("PUT", path`topic-permissions/${saved.vhost}/${user}`, saved);
      return `Saved the topic permissions of ${user}`;
    },
  });
}

function topicGrant(view, given) {
  const { user, vhost, exchange } = given;
  const lift = () =>
    confirm(view, {
      title: "Remove these topic permissions?",
      intro: [code(user), " may then use any routing key in ", code(exchange), "."],
      action: "Remove",
      act: () =>
        call("DELETE", path`topic-permissions/${vhost}/${user}/${exchange}`).then(() => "Removed them"),
    });
  return chip(exchange, `some keys, in ${vhost}`, () => narrow(view, user, given), lift);
}

export default function users(view) {
  const remove = ({ name }) =>
    confirmDeletion(view, "user", name, "goes, and its connections are closed.", () =>
      call("DELETE", path`users/${name}`),
    );
  const limit = ({ name, limits }) =>
    limitsForm(view, name, path`user-limits/${name}`, ["max-connections", "max-channels"], limits);
  const columns = [
    {
      label: "Name",
      sort: "name",
      cell: (user) => [
        h("strong.name", user.name),
        user.tags.map((tag) => badge(tag, tag === "administrator" && "held")),
        !user.has_password && badge("no password"),
        limitBadges(user.limits),
      ],
    },
    {
      label: "Virtual hosts",
      cell: (user) =>
        h(
          "span.chips",
          user.permissions.map((given) => grant(view, given)),
          user.topic_permissions.map((given) => topicGrant(view, given)),
          button("Grant", () => permit(view, user.name), "small"),
          user.permissions.length > 0 && button("Narrow topics", () => narrow(view, user.name), "small"),
        ),
    },
    {
      label: "",
      kind: "end",
      cell: (user) =>
        h(
          "div.actions",
          button("Change", () => edit(view, user), "small"),
          button("Limits", () => limit(user), "small"),
          button("Delete", () => remove(user), "small danger"),
        ),
    },
  ];
  return {
    title: "Users",
    load: () =>
      loadPage(view, "users", { columns: "name,tags,permissions,topic_permissions,limits,has_password" }),
    render: (result) => [
      heading(
        "Users",
        "Who may log in, and what they may touch",
        button("New user", () => edit(view), "primary"),
      ),
      pagedList(view, "users", columns, result),
    ],
  };
}
