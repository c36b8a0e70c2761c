import { call, exchangePath } from "../api.js";
import { HEADERS, PROPERTIES } from "./arguments.js";
import { form } from "./dialogs.js";
import { area, check, pairs, text } from "./fields.js";

/** Publishes to an exchange, or straight to `queue`. */
export function publishForm(view, vhost, { exchange = "", queue, key = "", headers = {} }) {
  form(view, {
    title: `Publish to ${queue ?? (exchange || "the default exchange")}`,
    action: "Publish",
    fields: [
      queue === undefined && text("key", "Routing key", { value: key }),
      area("payload", "Body"),
      check("base64", "The body is Base64", false, "For bytes that are not text."),
      pairs("headers", "Headers", "header", headers, HEADERS),
      pairs("properties", "Properties", "property", {}, PROPERTIES),
    ],
    async submit({ key, payload, base64, headers, properties }) {
      const { routed } = await call("POST", `${exchangePath(vhost, exchange)}/publish`, {
        routing_key: queue ?? key,
        payload,
        payload_encoding: base64 ? "base64" : "string",
        properties: { delivery_mode: 2, ...(Object.keys(headers).length ? { headers } : {}), ...properties },
      });
      if (!routed)
        throw new Error("No queue took the message, so it was not kept. Check the key and the bindings.");
      return "Published and confirmed";
    },
  });
}
