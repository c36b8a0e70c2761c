// Line charts of the history that the node keeps.

import { h, show } from "../dom.js";
import { clock, compact, count, rate } from "../format.js";

const SHORTEST_SPAN = 60_000;
const pointers = new Map(); // Where the pointer is over a chart, from 0 to 1, by title.

const RATES = { published: "In", delivered: "Delivered", acked: "Acked", redelivered: "Redelivered" };
const DEPTHS = { ready: "Ready", held: "Held", delayed: "Delayed", parked: "Parked" };

export const charts = (history) =>
  h(
    "div.columns",
    chart("Messages a second", history, RATES, rate),
    chart("Messages queued", history, DEPTHS, count),
  );

/** The next number up whose half is round too. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= Math.max(value, 2));
}

function chart(title, history, series, format) {
  const times = history.at;
  const end = times.at(-1) ?? Date.now();
  const span = Math.max(SHORTEST_SPAN, end - (times[0] ?? end));
  const top = ceiling(Math.max(0, ...Object.keys(series).flatMap((key) => history[key])));
  const x = (at) => (100 * (1 - (end - times[at]) / span)).toFixed(2);
  const y = (value) => (100 * (1 - value / top)).toFixed(2);

  const pointer = pointers.get(title);
  const at =
    pointer === undefined ? times.length - 1 : times.findIndex((time) => time >= end - span * (1 - pointer));
  const point = (event, place) => {
    if (place === undefined) pointers.delete(title);
    else pointers.set(title, Math.min(1, place));
    show(event.currentTarget.closest("section"), [...chart(title, history, series, format).childNodes]);
  };

  const line = (key, place) => {
    const d = history[key].map((value, at) => `${at ? "L" : "M"}${x(at)} ${y(value)}`).join("");
    // The first series is drawn even at zero, to show that there are figures.
    if (!d || (place > 0 && !history[key].some(Boolean))) return null;
    return h(
      "g",
      { class: key },
      place === 0 && h("path.area", { d: `${d}V100H${x(0)}z` }),
      h("path.line", { d }),
    );
  };

  return h(
    "section.card.chart",
    { "aria-label": title },
    h("div.card-head", h("h2", title), h("small", pointer !== undefined && at >= 0 && clock(times[at]))),
    h(
      "div.legend",
      Object.entries(series).map(([key, label]) =>
        h("div", { class: key }, h("span", label), h("strong", format(history[key][at] ?? 0))),
      ),
    ),
    h(
      "div.plot",
      h(
        "div.scale",
        [top, top / 2, 0].map((value) => h("span", compact(value))),
      ),
      h(
        "svg",
        {
          viewBox: "0 0 100 100",
          preserveAspectRatio: "none",
          "aria-hidden": "true",
          onpointermove(event) {
            const box = event.currentTarget.getBoundingClientRect();
            point(event, (event.clientX - box.left) / box.width);
          },
          onpointerleave: (event) => point(event),
        },
        h("path.grid", { d: "M0 0H100M0 50H100M0 100H100" }),
        Object.keys(series).map(line),
        pointer !== undefined && at >= 0 && h("line.pointer", { x1: x(at), x2: x(at), y1: 0, y2: 100 }),
      ),
      h(
        "div.times",
        [end - span, end - span / 2, end].map((time) => h("span", clock(time))),
      ),
    ),
  );
}
