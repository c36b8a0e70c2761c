"""Other people's tools: promtool, rabbitmqadmin and RabbitMQ itself."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.rabbitmq import rabbitmq
from tests.cluster import wait_until
from tests.management.api import Api

pytestmark = pytest.mark.interop

HERE = Path(__file__).parent
DEPLOY = HERE.parents[1] / "deploy"


def run(*command, text=None):
    result = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_promtool_accepts_the_metrics_the_rules_and_the_dashboards_queries(api, vhost, tmp_path):
    api.put(f"queues/{vhost}/q")
    run("promtool", "check", "metrics", text=api.get("/metrics"))
    run("promtool", "check", "config", "--syntax-only", DEPLOY / "prometheus/prometheus.yml")
    run("promtool", "test", "rules", HERE / "alerts_test.yml")
    panels = json.loads((DEPLOY / "grafana/leveret.json").read_text())["panels"]
    queries = [one["expr"].replace("$__rate_interval", "1m") for p in panels for one in p.get("targets", ())]
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    run("promtool", "check", "rules", DEPLOY / "prometheus/alerts.yml", tmp_path / "rules.yml")


def test_rabbitmqadmin_declares_publishes_gets_lists_exports_and_imports(api, vhost, tmp_path):
    (script,) = Path(os.environ["RABBITMQ_PREFIX"]).glob("lib/rabbitmq/plugins/*/priv/www/cli/rabbitmqadmin")

    def admin(words):
        return run(
            sys.executable,
            script,
            "-H",
            "127.0.0.1",
            "-P",
            api.port,
            "-V",
            vhost,
            "-f",
            "raw_json",
            *words.split(),
        )

    admin("declare exchange name=x type=topic")
    admin("declare queue name=q queue_type=quorum")
    admin("declare binding source=x destination=q routing_key=a.#")
    admin('declare policy name=p pattern=^q definition={"max-length":5}')
    admin(f"declare user name={vhost} password=secret tags=monitoring")
    admin(f"declare permission vhost={vhost} user={vhost} configure=.* write=.* read=.*")
    admin(f"declare vhost_limit vhost={vhost} name=max-queues value=9")
    assert "Message published" in admin("publish exchange=x routing_key=a.b payload=hello")
    assert json.loads(admin("list queues name messages")) == [{"name": "q", "messages": 1}]
    assert json.loads(admin("get queue=q ackmode=ack_requeue_false"))[0]["payload"] == "hello"
    lists = "connections channels consumers exchanges bindings users vhosts permissions nodes parameters"
    for kind in (*lists.split(), "policies", "operator_policies", "vhost_limits"):
        assert isinstance(json.loads(admin(f"list {kind}")), list)
    admin("show overview")

    admin(f"export {tmp_path}/saved.json")
    admin("purge queue name=q")
    admin("delete binding source=x destination_type=queue destination=q properties_key=a.%23")
    admin("delete queue name=q")
    admin("delete exchange name=x")
    admin(f"import {tmp_path}/saved.json")
    assert api.publish(vhost, "a.b", "again", exchange="x")


def test_definitions_move_in_from_rabbitmq_and_back(api, tmp_path):
    with rabbitmq(Path(os.environ["RABBITMQ_PREFIX"]), tmp_path) as (ports,):
        rabbit = Api(ports["http"])
        wait_until(lambda: rabbit.status("GET", "health/checks/is-in-service") == 200)
        rabbit.put("vhosts/shop")
        rabbit.add_user("mover", "management", "shop")
        rabbit.put("exchanges/shop/orders", type="topic", durable=True)
        rabbit.put("queues/shop/paid", durable=True, arguments={"x-queue-type": "quorum"})
        rabbit.post("bindings/shop/e/orders/q/paid", routing_key="*.paid")
        rabbit.put("policies/shop/p", pattern=".", definition={"max-length": 9})
        rabbit.put("operator-policies/shop/o", pattern=".", definition={"message-ttl": 60_000})
        rabbit.put("vhost-limits/shop/max-queues", value=9)
        rabbit.put("user-limits/mover/max-connections", value=4)
        rabbit.put("topic-permissions/shop/mover", exchange="orders", write="^eu", read="")
        exported = rabbit.get("definitions")
        exported["users"] = [user for user in exported["users"] if user["name"] != "guest"]

        report = api.ok("POST", "definitions", exported) or {"not_imported": []}
        assert [line for line in report["not_imported"] if "'/'" not in line and "global" not in line] == []
        mover = Api(api.port, "mover", "secret")
        assert mover.publish("shop", "eu.paid", "one", exchange="orders")
        assert mover.get("queues/shop/paid").items() >= {"policy": "p", "operator_policy": "o"}.items()

        assert api.get("user-limits/mover") == rabbit.get("user-limits/mover")
        assert api.get("users/mover/topic-permissions") == rabbit.get("users/mover/topic-permissions")

        rabbit.put("vhosts/back")
        rabbit.ok("POST", "definitions/back", api.get("definitions/shop"))
        assert rabbit.publish(
            "back", "eu.paid", "two", exchange="orders", properties={}, payload_encoding="string"
        )
        assert [policy["name"] for policy in rabbit.get("operator-policies/back")] == ["o"]
