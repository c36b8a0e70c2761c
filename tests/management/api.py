"""A plain HTTP client for one node."""

import http.client
import json
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import quote


def path(*parts):
    return "/".join(quote(part, safe="") for part in parts)


class Answer(NamedTuple):
    status: int
    body: object
    headers: http.client.HTTPMessage


class Api:
    def __init__(self, port, user="guest", password="guest"):
        self.port = port
        self.authorization = "Basic " + b64encode(f"{user}:{password}".encode()).decode()

    def send(self, method, url, body=None, headers=()):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        sent = {"Authorization": self.authorization, "Content-Type": "application/json", **dict(headers)}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, url if url.startswith("/") else f"/api/{url}", data, sent)
            response = connection.getresponse()
            content = response.read()
        finally:
            connection.close()
        is_json = content and response.headers.get_content_type() == "application/json"
        return Answer(response.status, json.loads(content) if is_json else content.decode(), response.headers)

    def status(self, method, url, body=None, headers=()):
        return self.send(method, url, body, headers).status

    def ok(self, method, url, body=None):
        answer = self.send(method, url, body)
        assert answer.status < 300, (method, url, answer.body)
        return answer.body

    def get(self, url):
        return self.ok("GET", url)

    def put(self, url, **body):
        return self.ok("PUT", url, body)

    def post(self, url, **body):
        return self.ok("POST", url, body)

    def publish(self, vhost, key, payload, exchange="amq.default", **more):
        url = path("exchanges", vhost, exchange, "publish")
        return self.post(url, routing_key=key, payload=payload, **more)["routed"]

    def add_user(self, name, tags, vhost=None, pattern=".*"):
        self.put(path("users", name), password="secret", tags=tags)
        if vhost:
            self.put(path("permissions", vhost, name), configure=pattern, write=pattern, read=pattern)
        return Api(self.port, name, "secret")
