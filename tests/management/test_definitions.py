import codecs
import hashlib
import json
from base64 import b64encode

from tests.management.api import Api


def definitions(vhost):
    salt = b"salt"
    password_hash = b64encode(salt + hashlib.sha256(salt + b"old password").digest()).decode()

    def inside(*items):
        return [{"vhost": vhost, **item} for item in items]

    return {
        "vhosts": [{"name": vhost}],
        "users": [
            {
                "name": vhost,
                "password_hash": password_hash,
                "tags": ["management"],
                "limits": {"max-channels": 8},
            }
        ],
        "permissions": inside({"user": vhost, "configure": "", "write": ".*", "read": "^订"}),
        "topic_permissions": inside({"user": vhost, "exchange": "amq.topic", "write": "^a", "read": ""}),
        "policies": inside({"name": "p", "pattern": ".", "definition": {"max-length": 9, "ha-mode": "all"}}),
        "parameters": inside(
            {"component": "shovel", "name": "s", "value": {}},
            {"component": "vhost-limits", "name": "limits", "value": {"max-queues": 5, "max-connections": 6}},
            {
                "component": "operator_policy",
                "name": "o",
                "value": {"pattern": "x", "definition": {"expires": 9}},
            },
        ),
        "exchanges": inside({"name": "x", "type": "headers"}, {"name": "odd", "type": "x-random"}),
        "queues": inside(
            {"name": "订单", "arguments": {"x-queue-type": "quorum"}},
            {"name": "bad", "arguments": {"x-message-ttl": "soon"}},
        ),
        "bindings": inside(
            {"source": "x", "destination": "订单", "arguments": {"x-match": "any", "n": 1}},
            {"source": "odd", "destination": "订单"},
        ),
    }


def test_a_dry_run_foretells_the_import_and_changes_nothing(api):
    text = json.dumps(definitions("moved-in"), indent=2, ensure_ascii=False)
    saved_on_windows = codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()
    rehearsed = api.ok("POST", "definitions?dry_run=true", saved_on_windows)
    assert (api.status("GET", "vhosts/moved-in"), api.status("GET", "users/moved-in")) == (404, 404)
    assert [line.partition(" in ")[0] for line in rehearsed["not_imported"]] == [
        "ha-mode of policy 'p'",
        "exchange 'odd'",
        "queue 'bad'",
        "binding from 'odd' to '订单'",
        "shovel parameter 's'",
    ]
    assert api.ok("POST", "definitions", saved_on_windows) == rehearsed | {"dry_run": False}
    (queue,) = Api(api.port, "moved-in", "old password").get("queues")
    assert (queue["name"], queue["type"], queue["policy"]) == ("订单", "quorum", None)  # Skipped for ha-mode.
    assert api.get("vhost-limits/moved-in")[0]["value"] == {"max-queues": 5, "max-connections": 6}
    assert api.get("user-limits/moved-in")[0]["value"] == {"max-channels": 8}
    assert api.get("topic-permissions/moved-in/moved-in")[0]["write"] == "^a"


def test_default_queue_type_is_imported_used_and_exported(api):
    given = {
        "vhosts": [{"name": "typed", "metadata": {"default_queue_type": "quorum"}}],
        "queues": [{"vhost": "typed", "name": "old", "arguments": {"x-queue-type": "quorum"}}],
    }
    api.ok("POST", "definitions", given)
    for name in ("old", "new", "new"):
        api.put(f"queues/typed/{name}", durable=True)
    api.put("queues/typed/brief", durable=True, auto_delete=True)
    api.put("queues/typed/own", durable=True, arguments={"x-queue-type": "classic"})
    exported = [one["metadata"] for one in api.get("definitions")["vhosts"] if one["name"] == "typed"]
    assert exported == [{"default_queue_type": "quorum"}]
    api.put("vhosts/typed", default_queue_type="stream")
    api.put("queues/typed/later", durable=True)
    types = {queue["name"]: queue["type"] for queue in api.get("queues/typed")}
    assert types == {
        "old": "quorum",
        "new": "quorum",
        "brief": "classic",
        "own": "classic",
        "later": "stream",
    }
    assert api.get("vhosts/typed")["default_queue_type"] == "stream"
    assert api.status("PUT", "vhosts/typed", {"default_queue_type": "qourum"}) == 400


def test_a_dry_run_names_the_users_whose_passwords_it_would_replace(api):
    users = [
        {"name": "guest", "password": "other", "tags": "administrator"},
        {"name": "newcomer", "password": "secret", "tags": ""},
    ]
    assert api.ok("POST", "definitions?dry_run=true", {"users": users})["replaced_users"] == ["guest"]


def test_a_user_is_not_let_in_without_the_topic_permissions_that_narrow_it(api):
    given = definitions("too-wide")
    given["topic_permissions"][0]["write"] = "(unclosed"
    left_out = api.ok("POST", "definitions", given)["not_imported"]
    assert "the pattern '(unclosed' is not" in left_out[0] and "would allow too much" in left_out[1]
    assert api.get("users/too-wide/permissions") == []


def test_an_export_brings_back_what_was_deleted(api):
    api.ok("POST", "definitions", definitions("round-trip"))
    exported = api.get("definitions")
    for kind in ("vhosts", "users"):
        api.ok("DELETE", f"{kind}/round-trip")
    own = {
        kind: [one for one in items if "round-trip" in (one.get("vhost"), one.get("name"))]
        for kind, items in exported.items()
        if isinstance(items, list)
    }
    api.ok("POST", "definitions", own)
    assert api.get("definitions") == exported


def test_what_is_there_already_is_kept_and_a_difference_is_named(api, vhost):
    api.put(f"queues/{vhost}/q", arguments={"x-max-length": 1})
    for query in ("?dry_run=true", ""):
        report = api.post(f"definitions/{vhost}{query}", queues=[{"name": "q"}, {"name": "new"}])
        (line,) = report["not_imported"]
        assert "x-max-length" in line and report["imported"] == {"queues": 1}


def test_a_malformed_file_or_a_mistyped_dry_run_changes_nothing(api, vhost):
    answer = api.send("POST", f"definitions/{vhost}", {"queues": [{"name": "fine"}, {"name": 7}]})
    assert answer.status == 400 and "queues[1].name" in answer.body["reason"]
    for slip in ("dry-run=true", "dry_run", "dry_run=yes"):
        assert api.status("POST", f"definitions/{vhost}?{slip}", {"queues": [{"name": "fine"}]}) == 400
    assert api.get(f"queues/{vhost}") == []
