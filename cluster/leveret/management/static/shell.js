// What surrounds every page: navigation, the choice of virtual host and theme, banners and shortcuts.

import { logOut } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { inform } from "./parts/dialogs.js";
import { icon } from "./parts/icons.js";
import { callout, facts, select } from "./parts/layout.js";

const SECTIONS = [
  { id: "overview", label: "Overview", key: "o" },
  { id: "queues", label: "Queues", key: "q" },
  { id: "exchanges", label: "Exchanges", key: "e" },
  { id: "routing", label: "Routing", key: "r" },
  { id: "connections", label: "Connections", key: "c" },
  { id: "cluster", label: "Cluster", key: "l", role: "monitoring", apart: true },
  { id: "vhosts", label: "Virtual hosts", key: "v" },
  { id: "users", label: "Users", key: "u", role: "administrator" },
  { id: "policies", label: "Policies", key: "p" },
  { id: "definitions", label: "Definitions", key: "d", role: "administrator" },
];

const allowed = (view) => SECTIONS.filter(({ role }) => !role || view.may(role));

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage["leveret.theme"] ?? "";
}

function switchTheme() {
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)").matches;
  if (localStorage["leveret.theme"]) delete localStorage["leveret.theme"];
  else localStorage["leveret.theme"] = systemIsDark ? "light" : "dark";
  applyTheme();
}

applyTheme();

export function shell(view, content, failure) {
  const { pulse } = view;
  const tool = (name, label, onclick) =>
    h("button.bare", { onclick, title: label, "aria-label": label }, icon(name));
  const vhosts = [["", "All virtual hosts"], ...pulse.vhosts];
  return h(
    "div.shell",
    { "data-key": "shell" },
    h(
      "aside",
      h("a.brand", { href: "#/" }, h("img", { src: "static/logo.svg", alt: "" }), h("span", "Leveret")),
      select({ class: "scope", "aria-label": "Virtual host shown" }, vhosts, view.vhost, (name) =>
        view.chooseVhost(name),
      ),
      h(
        "nav",
        allowed(view).map(({ id, label, apart }) =>
          h(
            "a",
            { href: `#/${id}`, class: apart && "apart", "aria-current": id === view.section && "page" },
            icon(id),
            label,
          ),
        ),
      ),
      h(
        "footer",
        h("div.who", h("strong.name", pulse.user), h("small", `${pulse.node} · v${pulse.version}`)),
        tool("keys", "Keyboard shortcuts", () => showShortcuts(view)),
        tool("theme", "Switch between light and dark", switchTheme),
        tool("logout", "Log out", logOut),
      ),
    ),
    h(
      "main",
      { tabindex: -1 },
      h("div.banners", { role: "alert", "data-key": "banners" }, banners(view, failure)),
      h("div.page", { "data-key": view.visit }, content),
    ),
  );
}

function banners(view, failure) {
  const { blocked, nodes_down: down } = view.pulse;
  if (failure) return callout("bad", sentence(failure), " These are the last figures that it gave.");
  const more =
    view.may("monitoring") && view.section !== "cluster" && h("a", { href: "#/cluster" }, "See the cluster");
  return [
    view.stale
      ? callout("bad", h("strong", "What you see may be out of date: "), `${view.stale}. `, more)
      : down.length > 0 &&
        callout("warning", h("strong", `${down.join(", ")} ${down.length > 1 ? "are" : "is"} down. `), more),
    blocked && callout("bad", h("strong", "Publishers are blocked: "), `${blocked}. Consumers still work.`),
  ];
}

function showShortcuts(view) {
  const keys = (...names) => names.map((name) => h("kbd", name));
  inform(
    "Keyboard shortcuts",
    facts([
      [keys("/"), "Search on this page"],
      [keys("n"), "The page's main action"],
      ...allowed(view).map(({ key, label }) => [keys("g", key), label]),
      [keys("Esc"), "Close a dialog"],
    ]),
  );
}

export function listenForKeys(currentView) {
  let previous = "";
  addEventListener("keydown", (event) => {
    const view = currentView();
    const busy = event.target.closest("input, textarea, select, dialog");
    if (!view?.pulse || busy || event.ctrlKey || event.metaKey || event.altKey) return;
    const section = previous === "g" && allowed(view).find(({ key }) => key === event.key);
    previous = event.key;
    if (section) location.hash = `#/${section.id}`;
    else if (event.key === "/") document.querySelector("main input[type=search]")?.focus();
    else if (event.key === "n") document.querySelector("main header .primary")?.click();
    else if (event.key === "?") showShortcuts(view);
    else return;
    event.preventDefault();
  });
}
