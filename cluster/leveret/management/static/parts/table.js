// Tables, and lists that the server searches, sorts and pages.

import { get } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { button, empty, muted, name, search } from "./layout.js";

const PAGE_SIZE = 50;
const VHOST = { label: "Virtual host", kind: "optional muted", cell: (row) => name(row.vhost) };

/** A column is {label, cell(row), kind, sort}. Its kinds are number, optional (left out when narrow), end. */
export function table(columns, rows, view) {
  const shown = columns.filter(Boolean);
  // With no room for its column, the virtual host goes under the name.
  const narrow = (row, at) => at === 0 && shown.includes(VHOST) && row.vhost;
  const cells = (row) =>
    shown.map(({ cell, kind }, at) => h("td", { class: kind, "data-narrow": narrow(row, at) }, [cell(row)]));
  return h(
    "div.scroller",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          shown.map((column) => head(column, view)),
        ),
      ),
      h(
        "tbody",
        rows.map((row) => h("tr", cells(row))),
      ),
    ),
  );
}

function head({ label, kind, sort }, view) {
  if (!sort || !view) return h("th", { class: kind, scope: "col" }, label);
  const active = view.query.sort === sort;
  const descending = Boolean(view.query.sort_reverse);
  const onclick = () =>
    view.set({ sort, sort_reverse: active ? !descending : Boolean(kind?.includes("number")), page: "" });
  const order = active && (descending ? "descending" : "ascending");
  return h("th", { class: kind, scope: "col", "aria-sort": order }, button(label, onclick, "sorter"));
}

export const vhostColumn = (view) => !view.vhost && view.pulse.vhosts.length > 1 && VHOST;

export async function loadPage(view, url, more = {}) {
  const { name, sort, sort_reverse, page } = view.query;
  try {
    return await get(url, { name, sort, sort_reverse, page: page || 1, page_size: PAGE_SIZE, ...more });
  } catch (error) {
    if (error.status !== 400 || !page) throw error;
    view.query.page = ""; // The list has become shorter.
    return loadPage(view, url, more);
  }
}

/** `nothing` is shown when there is nothing at all, whatever the search. */
export function pagedList(view, noun, columns, result, nothing, tools = []) {
  const { items, page, page_count, page_size, filtered_count, total_count } = result;
  const turn = (label, to) =>
    button(label, () => view.set({ page: to }), "small", { disabled: to < 1 || to > page_count });
  const first = (page - 1) * page_size;
  return h(
    "section.card",
    h(
      "div.toolbar",
      search(`Search ${noun}`, view.query.name, (name) => view.set({ name, page: "" })),
      tools,
    ),
    items.length
      ? table(columns, items, view)
      : total_count
        ? empty("Nothing matches", `None of the ${count(total_count)} ${noun} has that in its name.`)
        : nothing,
    page_count > 1 &&
      h(
        "div.pager",
        { "data-key": "pager" },
        muted(`${count(first + 1)}–${count(first + items.length)} of ${count(filtered_count)}`),
        turn("Previous", page - 1),
        turn("Next", page + 1),
      ),
  );
}
