// A message's body: JSON indented and coloured, text as it is, anything else as a hex dump.

import { h } from "../dom.js";

const TOKEN = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g;
const DEEPEST_INDENT = 40;
const DUMPED_BYTES = 4096;

export const bodyBytes = ({ payload, payload_encoding }) =>
  payload_encoding === "base64"
    ? Uint8Array.from(atob(payload), (character) => character.charCodeAt(0))
    : new TextEncoder().encode(payload);

const isBinary = (message) =>
  message.payload_encoding === "base64" || /[\0-\x08\x0e-\x1f]/.test(message.payload);

const hex = (values) => [...values].map((byte) => byte.toString(16).padStart(2, "0")).join(" ");

export const preview = (message) =>
  isBinary(message) ? hex(bodyBytes(message).slice(0, 32)) : message.payload.slice(0, 200);

function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

export function body(message) {
  if (isBinary(message)) return h("pre.dump", dump(bodyBytes(message)));
  return h("pre", isJson(message.payload) ? indented(message.payload) : message.payload);
}

/** From the tokens, since parsing would round long numbers and drop repeated keys. */
export function indented(json) {
  const tokens = json.match(TOKEN);
  let depth = 0;
  const newLine = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return tokens.map((token, at) => {
    if (token === "{" || token === "[") return (depth++, token + newLine());
    if (token === "}" || token === "]") return (depth--, newLine() + token);
    if (token === ",") return token + newLine();
    if (token === ":") return ": ";
    const kind = tokens[at + 1] === ":" ? "key" : token[0] === '"' ? "string" : "literal";
    return h("span", { class: `json-${kind}` }, token);
  });
}

function dump(data) {
  const lines = [];
  for (let at = 0; at < Math.min(data.length, DUMPED_BYTES); at += 16) {
    const row = data.slice(at, at + 16);
    const letters = String.fromCharCode(...row.map((byte) => (byte > 31 && byte < 127 ? byte : 46)));
    lines.push(h("span.faint", at.toString(16).padStart(4, "0")), `  ${hex(row).padEnd(47)}  ${letters}\n`);
  }
  return data.length > DUMPED_BYTES ? [lines, "…"] : lines;
}

export function download(name, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
