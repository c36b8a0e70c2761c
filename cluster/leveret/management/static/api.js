// Calls the HTTP API. The login is a token in a header, so no other site's request can carry it.

const TOKEN = "leveret.token";

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A template whose values are quoted: path`queues/${vhost}/${name}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

export const exchangePath = (vhost, name) => path`exchanges/${vhost}/${name || "amq.default"}`;
export const queuePath = (vhost, name) => path`queues/${vhost}/${name}`;

/** A list in one virtual host, or in all of them if `vhost` is empty. */
export const within = (list, vhost) => (vhost ? `${list}/${encodeURIComponent(vhost)}` : list);
export const ofVhost = (list, vhost) => (vhost ? `${path`vhosts/${vhost}`}/${list}` : list);

export function queryString(values) {
  const given = Object.entries(values).filter(([, value]) => ![undefined, null, "", false].includes(value));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Integers past 2^53 keep their digits. */
export const parseJson = (text) =>
  JSON.parse(text, (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value,
  );

export const connection = { stale: "" };
export const isLoggedIn = () => TOKEN in localStorage;

export async function send(method, url, body, authorization = `Bearer ${localStorage[TOKEN]}`) {
  let response;
  try {
    response = await fetch(`api/${url}`, {
      method,
      headers: { authorization, "content-type": "application/json", "x-leveret-console": "1" },
      body: body instanceof Blob ? body : JSON.stringify(body),
      credentials: "omit",
      signal: method === "GET" ? AbortSignal.timeout(20_000) : null,
    });
  } catch {
    throw new ApiError(0, "This node does not answer.");
  }
  connection.stale ||= response.headers.get("x-leveret-stale") ?? "";
  if (response.ok) return response;
  const { error, reason } = await response.json().catch(() => ({ reason: response.statusText }));
  if (error === "not_authorized" && isLoggedIn()) endLogin();
  throw new ApiError(response.status, reason);
}

export async function call(method, url, body) {
  const text = await (await send(method, url, body)).text();
  return text ? parseJson(text) : null;
}

export const get = (url, query = {}) => call("GET", url + queryString(query));

export async function logIn(user, password) {
  const basic = btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)));
  localStorage[TOKEN] = (await (await send("POST", "login", undefined, `Basic ${basic}`)).json()).token;
}

export const logOut = () =>
  call("DELETE", "login")
    .catch(() => {})
    .then(endLogin);

function endLogin() {
  delete localStorage[TOKEN];
  dispatchEvent(new Event("loggedout"));
}
