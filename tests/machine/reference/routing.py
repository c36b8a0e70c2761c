"""Exchanges and bindings as plain lists, searched anew for every message."""

from leveret.machine.exchanges.consistent_hash import ConsistentHash
from leveret.model.errors import BrokerError, Code
from leveret.model.fields import decode_table, plain_table


def values(encoded):
    return plain_table(decode_table(encoded))


def topic_matches(pattern, words):
    if not pattern:
        return not words
    if pattern[0] == "#":
        return any(topic_matches(pattern[1:], words[skip:]) for skip in range(len(words) + 1))
    return bool(words) and pattern[0] in ("*", words[0]) and topic_matches(pattern[1:], words[1:])


def words_of(key):
    return key.split(".") if key else []


def _headers_match(wanted, given):
    mode = wanted.pop("x-match", "all")
    enough = any if mode.startswith("any") else all
    return enough(
        name in given and (value is None or (type(value), value) == (type(given[name]), given[name]))
        for name, value in wanted.items()
        if mode.endswith("-with-x") or not name.startswith("x-")
    )


class Routing:
    def __init__(self):
        self.exchanges = {}  # The commands that declared them.
        self.bindings = []

    def declare(self, command):
        known = self.exchanges.setdefault(command.name, command)
        if known != command:
            raise BrokerError(Code.CONFLICT, "")
        return known is command

    def delete(self, name, if_unused=False):
        if if_unused and any(one.source == name for one in self.bindings):
            raise BrokerError(Code.CONFLICT, "")
        existed = self.exchanges.pop(name, None) is not None
        self.unbind(lambda one: one.source == name or (one.to_exchange and one.destination == name))
        return existed

    def bind(self, binding):
        if binding.source not in self.exchanges or (
            binding.to_exchange and binding.destination not in self.exchanges
        ):
            raise BrokerError(Code.NOT_FOUND, "")
        kind = self._kind(binding.source)
        if kind == "x-consistent-hash" and not binding.key.isdigit():
            raise BrokerError(Code.INVALID, "")
        if binding not in self.bindings:
            self.bindings.append(binding)

    def unbind(self, goes):
        sources = {one.source for one in self.bindings if goes(one)}
        self.bindings = [one for one in self.bindings if not goes(one)]
        for name in sources:
            unused = not any(one.source == name for one in self.bindings)
            if unused and name in self.exchanges and self.exchanges[name].auto_delete:
                self.delete(name)

    def _kind(self, name):
        exchange = self.exchanges[name]
        return values(exchange.arguments).get("x-delayed-type", exchange.type)

    def reached(self, name, keys, properties, visited):
        """The names of the queues that a message reaches through this exchange."""
        if name == "":
            return set(keys)
        if name in visited or name not in self.exchanges:
            return set()
        visited.add(name)
        matched = [binding for key in keys for binding in self._matching(name, key, properties)]
        if not matched:
            alternate = values(self.exchanges[name].arguments).get("alternate-exchange")
            return self.reached(alternate, keys, properties, visited)
        queues = {one.destination for one in matched if not one.to_exchange}
        onward = (
            self.reached(one.destination, keys, properties, visited) for one in matched if one.to_exchange
        )
        return queues.union(*onward)

    def _matching(self, name, key, properties):
        bindings = [one for one in self.bindings if one.source == name]
        match self._kind(name):
            case "direct":
                return [one for one in bindings if one.key == key]
            case "topic":
                return [one for one in bindings if topic_matches(words_of(one.key), words_of(key))]
            case "headers":
                given = plain_table(properties.headers or {})
                return [one for one in bindings if _headers_match(values(one.arguments), given)]
            case "x-consistent-hash":
                # Which binding a hash picks is arbitrary, so the real ring is asked, built anew.
                ring = ConsistentHash(values(self.exchanges[name].arguments))
                for binding in bindings:
                    ring.add(binding)
                return ring.match(key, properties)
        return bindings
