// Forms and confirmations in a modal dialog, and the brief notes that say how they ended.

import { h, show } from "../dom.js";
import { sentence } from "../format.js";
import { button, callout, code } from "./layout.js";

const TOAST_MS = 5000;

export function toast(text, kind = "good") {
  const note = callout(kind, h("span.name", sentence(text)));
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), TOAST_MS);
}

function open(title, ...content) {
  const dialog = h("dialog", { "aria-label": title }, h("h2.name", title), content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function inform(title, content) {
  const dialog = open(
    title,
    h("div.fields", content),
    h(
      "div.actions",
      button("Close", () => dialog.close()),
    ),
  );
}

/** `submit` gets the fields' values by name and returns what to tell the user. An error keeps the form open. */
export function form(view, { title, intro, fields = [], action, danger, submit }) {
  const shown = fields.filter(Boolean);
  const problem = h("div.problem", { role: "alert" });
  const confirm = h("button", { class: danger ? "destroy" : "primary" }, action);
  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      toast(await submit(Object.fromEntries(shown.map((field) => [field.key, field.read()]))));
      dialog.close();
      view.refresh();
    } catch (error) {
      show(problem, callout("bad", h("span.name", sentence(error.message))));
      confirm.disabled = false;
      confirm.focus();
    }
  }
  const dialog = open(
    title,
    h(
      "form",
      { onsubmit },
      h(
        "div.fields",
        intro && h("p", intro),
        shown.map((field) => field.element),
      ),
      problem,
      h(
        "div.actions",
        button("Cancel", () => dialog.close()),
        confirm,
      ),
    ),
  );
}

export const confirm = (view, { act, ...options }) => form(view, { danger: true, submit: act, ...options });

/** `consequence` says what goes with it. */
export function confirmDeletion(view, kind, name, consequence, remove, fields) {
  confirm(view, {
    title: `Delete this ${kind}?`,
    intro: [code(name), ` ${consequence} This cannot be undone.`],
    action: `Delete ${kind}`,
    fields,
    act: async (values) => {
      await remove(values);
      return `Deleted the ${kind} ${name}`;
    },
  });
}

/** For what needs no confirmation. */
export async function attempt(view, act) {
  try {
    toast(await act());
  } catch (error) {
    toast(error.message, "bad");
  }
  view.refresh();
}
