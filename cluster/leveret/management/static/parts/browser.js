// The messages of a queue: a look that changes nothing, and what can be done with those chosen.

import { call, get, queuePath } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, duration, exchangeName, moment, plural, sentence, valueText } from "../format.js";
import { body, bodyBytes, download, indented, preview } from "./body.js";
import { ALL_STATES, getStateCounts } from "./counts.js";
import { attempt, confirm, form } from "./dialogs.js";
import { text } from "./fields.js";
import { icon } from "./icons.js";
import { badge, button, callout, code, empty, facts, muted, search, segments } from "./layout.js";

const PAGE = 25;
const SHOWN_BYTES = 65_536;
const EMPTY_PAGES = 10; // A search reads on by itself this far.

/** `choice` is {ids} or {state}, and `what` says the same in words. */
export function redriveForm(view, url, choice, what) {
  form(view, {
    title: `Redrive ${what}`,
    intro:
      "A parked or delayed message becomes ready in this queue. A dead letter goes back to the queue that it came from.",
    fields: [text("target", "Move to another queue instead", { placeholder: "Optional" })],
    action: "Redrive",
    async submit({ target }) {
      const moved = await call("POST", `${url}/redrive`, { ...choice, target: target || null });
      return `Redrove ${plural(moved.count, "message")}`;
    },
  });
}

export class Browser {
  #view;
  #url;
  #page = null;
  #problem = "";
  #cursors = [0];
  #chosen = new Set();
  #opened = new Set();
  #reads = 0;

  constructor(view, vhost, queue) {
    this.#url = queuePath(vhost, queue);
    this.#view = view;
    /** For dialogs: what they change is read again at once. */
    this.reloading = { refresh: () => this.read().then(view.refresh) };
  }

  get isRead() {
    return this.#reads > 0;
  }

  async read() {
    const read = ++this.#reads;
    const { state, contains } = this.#view.query;
    try {
      let page = { items: [], cursor: this.#cursors.at(-1) };
      for (let tries = 0; tries < EMPTY_PAGES && !page.items.length && page.cursor !== null; tries++) {
        const query = { state, contains, cursor: page.cursor, count: PAGE, truncate: SHOWN_BYTES };
        page = await get(`${this.#url}/messages`, query);
      }
      if (read !== this.#reads) return;
      [this.#page, this.#problem] = [page, ""];
      this.#chosen = new Set(page.items.map(({ id }) => id).filter((id) => this.#chosen.has(id)));
    } catch (error) {
      [this.#page, this.#problem] = [null, error.message];
    }
  }

  async #go(cursors, filter = {}) {
    this.#cursors = cursors;
    Object.assign(this.#view.query, filter);
    await this.read();
    this.#view.set(filter);
  }

  #toggle(set, ids, on) {
    for (const id of ids) on ? set.add(id) : set.delete(id);
    this.#view.redraw();
  }

  render(queue) {
    const { state = "", contains } = this.#view.query;
    const counts = getStateCounts(queue);
    const states = ALL_STATES.filter((one) => counts[one] || one === state || one === "ready");
    const options = [
      ["", "All"],
      ...states.map((one) => [one, [sentence(one), muted(` ${count(counts[one])}`)]]),
    ];
    const { items = [], cursor = null } = this.#page ?? {};
    return h(
      "section.card",
      { "aria-label": "Messages", "data-key": "messages" },
      h(
        "div.toolbar",
        segments("State", options, state, (state) => this.#go([0], { state })),
        search("Search bodies", contains, (contains) => this.#go([0], { contains })),
        button("Reload", this.reloading.refresh),
      ),
      items.length > 0 && this.#actions(items, state, counts[state]),
      h(
        "div",
        { "data-key": "list" },
        items.length ? items.map((one) => this.#message(one)) : this.#nothing(cursor),
      ),
      (cursor !== null || this.#cursors.length > 1) &&
        h(
          "div.pager",
          { "data-key": "pager" },
          button("Previous", () => this.#go(this.#cursors.slice(0, -1)), "small", {
            disabled: this.#cursors.length < 2,
          }),
          button("Next", () => this.#go([...this.#cursors, cursor]), "small", { disabled: cursor === null }),
        ),
    );
  }

  #nothing(cursor) {
    if (this.#problem) return empty("The messages cannot be read", sentence(this.#problem));
    if (cursor !== null) return empty("No match so far", "Next searches further into the queue.");
    if (this.#view.query.contains) return empty("No match", "No body here has that text.");
    return empty("No messages here", "Browsing takes nothing from the queue, and changes nothing in it.");
  }

  #actions(items, state, inState) {
    const ids = [...this.#chosen];
    const states = new Set(items.filter(({ id }) => this.#chosen.has(id)).map((one) => one.state));
    const all = !ids.length && state && !this.#view.query.contains;
    const [choice, what] = all
      ? [{ state }, `all ${plural(inState, `${state} message`)}`]
      : [{ ids }, plural(ids.length, "message")];
    if (all) states.add(state);
    const movable = states.size > 0 && !states.has("held") && !states.has("retained");
    const onchange = ({ target }) =>
      this.#toggle(
        this.#chosen,
        items.map(({ id }) => id),
        target.checked,
      );
    return h(
      "div.choice",
      { "data-key": "choice" },
      h("input", {
        type: "checkbox",
        checked: ids.length === items.length,
        onchange,
        "aria-label": "Choose all shown",
      }),
      muted(ids.length ? `${ids.length} chosen` : "Choose messages to act on"),
      h(
        "div.actions",
        !all &&
          states.size === 1 &&
          states.has("held") &&
          button("Release", () => this.#release(ids, what), "small"),
        movable &&
          button(
            all ? "Redrive all" : "Redrive",
            () => redriveForm(this.reloading, this.#url, choice, what),
            "small",
          ),
        movable && button(all ? "Discard all" : "Discard", () => this.#discard(choice, what), "small danger"),
      ),
    );
  }

  #discard(choice, what) {
    confirm(this.reloading, {
      title: `Discard ${what}?`,
      intro: "They are deleted, and not dead-lettered. This cannot be undone.",
      action: "Discard",
      act: async () =>
        `Discarded ${plural((await call("POST", `${this.#url}/discard`, choice)).count, "message")}`,
    });
  }

  #release(ids, what) {
    confirm(this.reloading, {
      title: `Release ${what}?`,
      intro:
        "They become ready for any consumer. If their holder is still at work on them, that work is done twice.",
      action: "Release",
      act: () => call("POST", `${this.#url}/release`, { ids }).then(() => `Released ${what}`),
    });
  }

  #download({ id, state }) {
    attempt(this.#view, async () => {
      const [message] = (await get(`${this.#url}/messages`, { state, cursor: id, count: 1 })).items;
      if (message?.id !== id) throw new Error("That message has moved on.");
      download(`message-${id}`, bodyBytes(message));
      return `Saved ${bytes(message.payload_bytes)}`;
    });
  }

  #message(message) {
    const { id, state } = message;
    const opened = this.#opened.has(id);
    const onchange = ({ target }) => this.#toggle(this.#chosen, [id], target.checked);
    const summary = [
      icon("chevron"),
      h("span.id", `#${id}`),
      badge(state, state),
      h("code.preview", message.payload_bytes ? preview(message) : muted("(empty)")),
      h("span.muted.optional", bytes(message.payload_bytes)),
      h(
        "span.muted.optional",
        { title: moment(message.enqueued_at) },
        `${duration(Date.now() - message.enqueued_at)} ago`,
      ),
    ];
    return h(
      "article.message",
      { "data-key": id },
      h(
        "div.summary",
        h("input", {
          type: "checkbox",
          checked: this.#chosen.has(id),
          onchange,
          "aria-label": `Choose message ${id}`,
        }),
        button(summary, () => this.#toggle(this.#opened, [id], !opened), "", {
          "aria-expanded": String(opened),
        }),
      ),
      opened && details(message, () => this.#download(message)),
    );
  }
}

const REASONS = {
  delivery_limit: "it reached the delivery limit",
  rejected: "a consumer rejected it",
  expired: "it expired",
  maxlen: "the queue was full",
};

function details(message, save) {
  const { headers = {}, ...properties } = message.properties;
  const death = headers["x-death"]?.[0];
  const shown = (value) =>
    value?.constructor === Object || Array.isArray(value)
      ? h("pre", indented(JSON.stringify(value)))
      : valueText(value);
  const listed = (object) => facts(Object.entries(object).map(([name, value]) => [name, shown(value)]));
  const because = (reason) =>
    ` because ${Object.hasOwn(REASONS, reason) ? REASONS[reason] : valueText(reason)}.`;
  return h(
    "div.details",
    h(
      "div",
      message.reason && callout("warning", "Parked", because(message.reason)),
      typeof death?.queue === "string" &&
        callout("note", "Dead-lettered from ", code(death.queue), because(death.reason)),
      body(message),
      h(
        "div.actions",
        button("Download body", save, "small"),
        message.payload_bytes > SHOWN_BYTES && muted(`Only the first ${bytes(SHOWN_BYTES)} are shown.`),
      ),
    ),
    h(
      "div",
      facts([
        ["Exchange", exchangeName(message.exchange)],
        ["Routing key", message.routing_key],
        ["Arrived", moment(message.enqueued_at)],
        message.delivery_count > 0 && ["Failed deliveries", count(message.delivery_count)],
        message.holder && ["Held by", message.holder],
        message.due_at && [message.state === "held" ? "Times out" : "Due", moment(message.due_at)],
        message.expires_at && ["Expires", moment(message.expires_at)],
      ]),
      Object.keys(properties).length > 0 && [h("h3", "Properties"), listed(properties)],
      Object.keys(headers).length > 0 && [h("h3", "Headers"), listed(headers)],
    ),
  );
}
