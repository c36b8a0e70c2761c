// Chooses the page for the address, and keeps it up to date.
//
// A page is a function of a View. It returns {title, load(), render(data)}, and `still: true` if it
// should be loaded only when asked.

import { connection, get, isLoggedIn, queryString } from "./api.js";
import { h, show } from "./dom.js";
import { sentence } from "./format.js";
import { empty } from "./parts/layout.js";
import { listenForKeys, shell } from "./shell.js";
import cluster from "./pages/cluster.js";
import connections from "./pages/connections.js";
import definitions from "./pages/definitions.js";
import exchange from "./pages/exchange.js";
import exchanges from "./pages/exchanges.js";
import login from "./pages/login.js";
import overview from "./pages/overview.js";
import policies from "./pages/policies.js";
import queue from "./pages/queue.js";
import queues from "./pages/queues.js";
import routing from "./pages/routing.js";
import users from "./pages/users.js";
import vhosts from "./pages/vhosts.js";

const POLL_MS = 2000;
// Slow answers are asked for less often, so that an open console takes little from a busy node.
const REST_FACTOR = 30;
const LONGEST_POLL_MS = 10_000;
const LISTS = {
  overview,
  queues,
  exchanges,
  routing,
  connections,
  cluster,
  vhosts,
  users,
  policies,
  definitions,
};
const DETAILS = { queues: queue, exchanges: exchange };

const root = document.getElementById("app");
let current = null;
let pulse = null;
let visits = 0;
let wasStale = false;

class View {
  visit = ++visits; // Each visit gets new elements, so that nothing typed in the last one stays.
  #loads = 0;
  #timer;
  #failure = null;

  constructor() {
    const [address, query] = location.hash.slice(2).split("?");
    const [section, ...names] = address.split("/");
    this.section = Object.hasOwn(LISTS, section) ? section : "overview";
    this.key = address;
    this.names = names.map((name) => new URLSearchParams(`name=${name}`).get("name"));
    this.query = Object.fromEntries(new URLSearchParams(query));
  }

  get pulse() {
    return pulse;
  }

  /** The virtual host that lists are narrowed to; empty for all. */
  get vhost() {
    return pulse.vhosts.includes(localStorage["leveret.vhost"]) ? localStorage["leveret.vhost"] : "";
  }

  /** The virtual host in which a new thing goes, unless the user picks another. */
  get likelyVhost() {
    return this.vhost || pulse.vhosts[0];
  }

  chooseVhost(name) {
    localStorage["leveret.vhost"] = name;
    if (this.names.length) location.hash = `#/${this.section}`;
    else this.set({ page: "" });
  }

  may = (role) => pulse.tags.includes(role) || pulse.tags.includes("administrator");

  /** Changes the address's query, so that the state of a page can be linked to. */
  set(changes) {
    Object.assign(this.query, changes);
    history.replaceState(null, "", `#/${this.key}${queryString(this.query)}`);
    return this.refresh();
  }

  refresh = () => this.#load(true);

  async #load(asked) {
    if (current !== this) return;
    const load = ++this.#loads;
    const isLatest = () => current === this && load === this.#loads;
    const began = performance.now();
    clearTimeout(this.#timer);
    if (asked || !document.hidden) {
      try {
        connection.stale = "";
        pulse = await get("pulse");
        this.page ??= ((this.names.length === 2 && DETAILS[this.section]) || LISTS[this.section])(this);
        const data = asked || !this.page.still || this.#failure ? await this.page.load() : this.data;
        if (isLatest()) [this.data, this.#failure] = [data, null];
      } catch (error) {
        if (isLatest()) this.#failure = error;
      }
      // An election takes a moment, and is no news unless it lasts.
      this.stale = wasStale && connection.stale;
      wasStale = Boolean(connection.stale);
    }
    if (!isLatest()) return;
    const rest = asked ? 0 : Math.min(LONGEST_POLL_MS, REST_FACTOR * (performance.now() - began));
    this.#timer = setTimeout(() => this.#load(false), Math.max(POLL_MS, rest));
    this.redraw();
  }

  redraw = () => {
    if (current !== this) return;
    const failure = this.#failure;
    // While a node is out of reach, its last figures say more than an empty page.
    const passing = failure && this.data !== undefined && [0, 503].includes(failure.status);
    const content = failure && !passing ? refusal(failure) : this.page.render(this.data);
    document.title = `${this.page?.title ?? "Console"} · Leveret`;
    show(root, pulse ? shell(this, content, passing && failure.message) : content);
  };
}

function refusal({ status, message }) {
  const title = { 401: "You may not see this", 404: "Not found" }[status] ?? "This page cannot be shown";
  return h(
    "section.card",
    empty(title, sentence(message), h("a.button", { href: "#/" }, "Go to the overview")),
  );
}

async function open() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  if (!isLoggedIn()) {
    current = pulse = null;
    document.title = "Log in · Leveret";
    show(root, login(open));
    root.querySelector("input").focus();
    return;
  }
  const before = current;
  const view = (current = new View());
  await view.refresh();
  root.querySelector("aside [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
  if (before?.key !== view.key) scrollTo(0, 0);
  if (before) root.querySelector("main")?.focus({ preventScroll: true });
}

addEventListener("hashchange", open);
addEventListener("loggedout", open);
listenForKeys(() => current);
open();
