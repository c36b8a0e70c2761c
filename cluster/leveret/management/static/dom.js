// Builds elements and updates them in place. Every value becomes a text node, never markup.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "text", "line", "circle", "title"]);
const EVENTS = ["onclick", "oninput", "onchange", "onsubmit", "onpointermove", "onpointerleave"];

/** h("a.link", {href}, "text"): the attributes are optional, and empty children are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  const { class: more, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length || more) element.setAttribute("class", [...classes, more || []].flat().join(" "));
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (isShown(value)) setAttribute(element, name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter(isShown));
  return element;
}

const isShown = (value) => value !== null && value !== undefined && value !== false;

function setAttribute(element, name, value) {
  // The content security policy allows styles only through the object model.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Gives `parent` these children, keeping the nodes that fit, and so the focus, selection and typing. */
export function show(parent, ...children) {
  const wanted = [...h("div", children).childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...parent.childNodes]) if (!keys.has(keyOf(child))) child.remove();
  wanted.forEach((node, at) => {
    const present = parent.childNodes[at];
    if (present && keyOf(present) === keyOf(node)) update(present, node);
    else parent.insertBefore(node, present ?? null);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(present, wanted) {
  if (present.nodeType === Node.TEXT_NODE) {
    if (present.data !== wanted.data) present.data = wanted.data;
    return;
  }
  if ("own" in present.dataset) return; // It looks after its own contents.
  for (const { name } of [...present.attributes])
    if (!wanted.hasAttribute(name)) present.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (present.getAttribute(name) !== value) setAttribute(present, name, value);
  }
  for (const event of EVENTS) present[event] = wanted[event];
  if (present.type === "checkbox") present.checked = wanted.checked;
  const choice = wanted.value;
  show(present, [...wanted.childNodes]);
  if (present.nodeName === "SELECT" && present.value !== choice) present.value = choice;
}
