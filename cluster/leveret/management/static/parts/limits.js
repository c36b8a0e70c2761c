import { call } from "../api.js";
import { count } from "../format.js";
import { form } from "./dialogs.js";
import { text } from "./fields.js";
import { badge } from "./layout.js";

const nounOf = (limit) => limit.replace("max-", "");

export const limitBadges = (limits = {}) =>
  Object.entries(limits).map(([limit, most]) => badge(`≤ ${count(most)} ${nounOf(limit)}`));

/** `url` is that of the owner's limits, and `names` are those that it can have. */
export function limitsForm(view, owner, url, names, limits = {}) {
  form(view, {
    title: `Limits of ${owner}`,
    intro: "An empty field means no limit.",
    fields: names.map((limit) =>
      text(limit, `The most ${nounOf(limit)}`, { type: "number", min: 0, value: limits[limit] }),
    ),
    action: "Save limits",
    async submit(values) {
      for (const [limit, value] of Object.entries(values)) {
        await call("PUT", `${url}/${limit}`, { value: value === "" ? -1 : Number(value) });
      }
      return "Saved the limits";
    },
  });
}
