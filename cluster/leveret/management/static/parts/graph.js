// Draws exchanges, queues and the bindings between them, from left to right.

import { h } from "../dom.js";

const WIDTH = 190;
const GAP = 210;
const PORT = 22;
const LEAST_HEIGHT = 46;
const SPACING = 14;
const BEND = 64;

/** Shortened to about `room` narrow letters, of which a wide one takes two. */
function fitted(text, room) {
  const letters = [...text];
  const end = letters.findIndex((letter) => (room -= letter.codePointAt(0) > 0x2e7f ? 1.8 : 1) < 0);
  return end < 0 ? text : `${letters.slice(0, end - 1).join("")}…`;
}

/** Each node takes the rows of what it alone leads to, so that lines run between the boxes. */
function arrange(nodes, edges) {
  const boxes = new Map(nodes.map((node) => [node.id, { ...node, into: [], out: [] }]));
  for (const edge of edges) {
    boxes.get(edge.from).out.push(edge);
    boxes.get(edge.to).into.push(edge);
  }
  let bottom = 0;
  const floors = [];
  function place(box, column) {
    if (box.height) return;
    Object.assign(box, { column, height: Math.max(LEAST_HEIGHT, PORT * box.into.length + 8) });
    const top = bottom;
    for (const edge of box.out) place(boxes.get(edge.to), column + 1);
    box.y = Math.max(top, (top + bottom - SPACING - box.height) / 2, box.isQueue ? 0 : (floors[column] ?? 0));
    if (!box.isQueue) floors[column] = box.y + box.height + SPACING;
    bottom = Math.max(bottom, box.y + box.height + SPACING);
  }
  const all = [...boxes.values()];
  for (const box of [...all.filter((one) => !one.into.length), ...all]) place(box, 0);
  const last = 1 + Math.max(0, ...all.filter((box) => !box.isQueue).map((box) => box.column));
  for (const box of all) box.x = (box.isQueue ? last : box.column) * (WIDTH + GAP);
  return { boxes, width: last * (WIDTH + GAP) + WIDTH, height: bottom - SPACING };
}

function drawEdge(edge, from, to) {
  const [x1, y1] = [from.x + WIDTH, from.y + from.height / 2];
  const [x2, y2] = [to.x, to.y + to.height / 2 + PORT * (to.into.indexOf(edge) - (to.into.length - 1) / 2)];
  const d =
    x2 > x1
      ? `M${x1} ${y1}c${BEND / 2} 0 ${BEND / 2} ${y2 - y1} ${BEND} ${y2 - y1}H${x2}`
      : `M${x1} ${y1}C${x1 + GAP} ${y1 + 80} ${x2 - GAP} ${y2 + 80} ${x2} ${y2}`;
  return h(
    "g.edge",
    { class: [edge.lit ? "lit" : [], edge.dashed ? "dashed" : []].flat().join(" ") },
    h("title", edge.label),
    h("path", { d }),
    h("path.arrow", { d: `M${x2} ${y2}l-7 -4v8z` }),
    h("text", { x: x2 - 12, y: y2 - 5 }, fitted(edge.label, 20)),
  );
}

function drawBox(box) {
  const middle = box.y + box.height / 2;
  const link = document.createElementNS("http://www.w3.org/2000/svg", "a");
  link.setAttribute("href", box.href);
  link.append(
    h("title", box.name),
    h("rect", { x: box.x, y: box.y, width: WIDTH, height: box.height, rx: box.isQueue ? 6 : 20 }),
    h("text.label", { x: box.x + 16, y: middle - 2 }, fitted(box.name, 22)),
    h("text.kind", { x: box.x + 16, y: middle + 13 }, box.kind),
  );
  return h("g.box", { class: box.lit && "lit" }, link);
}

/** A node is {id, name, kind, isQueue, href, lit}; an edge is {from, to, label, dashed, lit}. */
export function graph(nodes, edges) {
  const { boxes, width, height } = arrange(nodes, edges);
  const litLast = edges.toSorted((a, b) => Boolean(a.lit) - Boolean(b.lit));
  return h(
    "div.scroller",
    h(
      "svg.graph",
      {
        viewBox: `-4 -8 ${width + 8} ${height + 16}`,
        style: `min-width: ${width * 0.8}px; max-width: ${width + 8}px`,
      },
      litLast.map((edge) => drawEdge(edge, boxes.get(edge.from), boxes.get(edge.to))),
      [...boxes.values()].map(drawBox),
    ),
  );
}
