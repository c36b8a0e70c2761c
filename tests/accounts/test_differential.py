"""One export from RabbitMQ goes into a new RabbitMQ and into Leveret. The same logins must succeed."""

import os
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from random import Random

import pytest

from benchmarks.rabbitmq import rabbitmq
from leveret.server.local import LocalCluster
from tests.accounts.logins import create_rabbitmq_hash, get_accepting_protocols
from tests.accounts.network_namespace import LOOPBACK_ADDRESS, VETH_ADDRESS, run_in_network_namespace
from tests.cluster import wait_until
from tests.management.api import Api

pytestmark = pytest.mark.interop

SEED = 15
PROTOCOLS = ("amqp", "http", "stomp")
HOSTS = {"loopback": LOOPBACK_ADDRESS, "remote": VETH_ADDRESS}
ALL_RIGHTS = {"configure": ".*", "write": ".*", "read": ".*"}
PREVIOUS_PASSWORD = "previous"


def generate_users():
    """By name: the password, the fields of `PUT /api/users/NAME`, and whether it has permissions in `/`."""
    random = Random(SEED)
    users = {
        "empty-password": ("", {"password_hash": create_rabbitmq_hash(""), "tags": "administrator"}, True),
        "no-password": ("", {"password_hash": "", "tags": "administrator"}, True),
        "Guest": ("guest", {"password": "guest", "tags": "management"}, True),
    }
    for index, algorithm in enumerate(("sha256", "sha512", "md5") * 2):
        password = "".join(random.choices("abcXYZ019 :é", k=10)) + "!"
        fields = {
            "password_hash": create_rabbitmq_hash(password, algorithm),
            "hashing_algorithm": f"rabbit_password_hashing_{algorithm}",
            "tags": random.choice(("", "management", "monitoring", "impersonator", "administrator")),
        }
        users[f"user{index}"] = password, fields, random.random() < 0.7
    return users


def import_and_probe(api, ports, export, passwords):
    for name in ("no-password", "user0"):  # The import must replace these.
        api.put(f"users/{name}", password=PREVIOUS_PASSWORD, tags="administrator")
    api.ok("POST", "definitions", export)
    attempts = [
        (user, password, origin)
        for user, origin in product(passwords, HOSTS)
        for password in sorted({passwords[user], "", PREVIOUS_PASSWORD})
    ]

    def probe(attempt):
        user, password, origin = attempt
        return get_accepting_protocols(HOSTS[origin], ports, user, password, PROTOCOLS)

    with ThreadPoolExecutor(8) as executor:
        return dict(zip(map("|".join, attempts), executor.map(probe, attempts), strict=True))


def probe_both_brokers(directory):
    users, results = generate_users(), {}
    passwords = {"guest": "guest"} | {name: password for name, (password, _, _) in users.items()}
    with rabbitmq(Path(os.environ["RABBITMQ_PREFIX"]), directory, host="0.0.0.0") as (ports,):
        api = Api(ports["http"])
        wait_until(lambda: is_serving(api), "RabbitMQ's HTTP API")
        for name, (_, fields, has_permissions) in users.items():
            api.put(f"users/{name}", **fields)
            if has_permissions:
                api.put(f"permissions/%2F/{name}", **ALL_RIGHTS)
        export = api.get("definitions")
        api.post("users/bulk-delete", users=list(users))  # Back to a new broker's state.
        results["rabbitmq"] = import_and_probe(api, ports, export, passwords)
    settings = {"host": "0.0.0.0", "admin_user": "admin", "admin_password": "secret"}
    with LocalCluster(directory / "leveret", 1, port_offset=None, settings=settings) as cluster:
        ports = cluster.nodes[0].ports
        results["leveret"] = import_and_probe(Api(ports["http"], "admin", "secret"), ports, export, passwords)
    return results


def is_serving(api):
    try:
        return api.status("GET", "health/checks/protocol-listener/stomp") == 200
    except ConnectionError:
        return False


def test_same_users_log_in_from_the_same_hosts_after_an_import(tmp_path):
    results = run_in_network_namespace(probe_both_brokers, tmp_path)
    assert results["leveret"] == results["rabbitmq"]
    assert results["leveret"]["guest|guest|loopback"] == list(PROTOCOLS)
    assert results["leveret"]["guest|guest|remote"] == []
    assert results["leveret"]["Guest|guest|remote"] == list(PROTOCOLS)
