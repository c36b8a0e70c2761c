"""`guest` logs in from loopback only, however the account was created."""

import subprocess

import pytest

from leveret.broker.login import Logins
from leveret.client import Client
from leveret.machine.catalog_commands import Account
from leveret.model.errors import BrokerError, Code
from leveret.node.passwords import hash_password
from leveret.server.local import LocalCluster
from tests.accounts.logins import (
    ALL_PROTOCOLS,
    create_rabbitmq_hash,
    get_accepting_protocols,
    try_http_authorization,
)
from tests.accounts.network_namespace import LOOPBACK_ADDRESS, VETH_ADDRESS, run_in_network_namespace
from tests.cli.conftest import LEVERET
from tests.management.api import Api

ALL_RIGHTS = {"configure": ".*", "write": ".*", "read": ".*"}
LOOPBACK_ONLY = {"loopback": ALL_PROTOCOLS, "remote": []}
ANYWHERE = {"loopback": ALL_PROTOCOLS, "remote": ALL_PROTOCOLS}


def create_cluster(directory, admin_user=None):
    settings = {"admin_user": admin_user, "admin_password": "guest"} if admin_user else {}
    return LocalCluster(directory, 1, port_offset=None, settings={"host": "0.0.0.0", **settings})


def probe_guest(node):
    hosts = {"loopback": LOOPBACK_ADDRESS, "remote": VETH_ADDRESS}
    return {name: get_accepting_protocols(host, node.ports, "guest", "guest") for name, host in hosts.items()}


def probe_guest_beside_admin_user(directory):
    results = {}
    with create_cluster(directory, "admin") as cluster, Client(cluster.url()) as client:
        (node,) = cluster.nodes
        api = Api(node.ports["http"], "admin", "guest")
        user = {"name": "guest", "password_hash": create_rabbitmq_hash("guest"), "tags": ["administrator"]}
        creators = {
            "import": lambda: api.post("definitions", users=[user]),
            "put": lambda: api.put("users/guest", password="guest", tags="administrator"),
            "grpc": lambda: client.administer(
                "SetUser", name="guest", password="guest", tags=["administrator"], set_tags=True
            ),
        }
        for name, create_guest in creators.items():
            api.send("DELETE", "users/guest")
            create_guest()
            api.put("permissions/%2F/guest", **ALL_RIGHTS)
            results[name] = probe_guest(node)
        token = Api(api.port).post("login")["token"]
        results["token"] = [
            try_http_authorization(host, api.port, f"Bearer {token}")
            for host in (LOOPBACK_ADDRESS, VETH_ADDRESS)
        ]
    return results


def test_guest_is_loopback_only_however_it_was_created(tmp_path):
    assert run_in_network_namespace(probe_guest_beside_admin_user, tmp_path) == {
        "import": LOOPBACK_ONLY,
        "put": LOOPBACK_ONLY,
        "grpc": LOOPBACK_ONLY,
        "token": [True, False],
    }


def probe_guest_named_by_admin_user(directory):
    results, backup_directory = {}, directory / "backup"
    with create_cluster(directory / "original", "guest") as cluster:
        (node,) = cluster.nodes
        results["original"] = probe_guest(node)
        node.stop()
        del node.settings["admin_user"], node.settings["admin_password"]
        cluster.start()
        cluster.wait_ready()
        results["restarted without admin_user"] = probe_guest(node)
        command = [LEVERET, "backup", "create", backup_directory, "--url", cluster.url()]
        subprocess.run(command, check=True, capture_output=True)
    for name, admin_user in (("restored without admin_user", None), ("restored with admin_user", "guest")):
        cluster = create_cluster(directory / name, admin_user)
        (node,) = cluster.nodes
        node.write_config()
        command = [LEVERET, "backup", "restore", backup_directory, "--config", node.config_path]
        subprocess.run(command, check=True, capture_output=True)
        with cluster:
            results[name] = probe_guest(node)
    return results


def test_guest_is_remote_only_where_admin_user_names_it(tmp_path):
    assert run_in_network_namespace(probe_guest_named_by_admin_user, tmp_path) == {
        "original": ANYWHERE,
        "restarted without admin_user": ANYWHERE,
        "restored without admin_user": LOOPBACK_ONLY,
        "restored with admin_user": ANYWHERE,
    }


async def test_stored_guest_without_the_loopback_flag_is_loopback_only():
    async def refresh():
        pass

    logins = Logins({"guest": Account("guest", await hash_password("guest"), ())}.get, refresh)
    assert (await logins.login("guest", "guest", LOOPBACK_ADDRESS)).name == "guest"
    with pytest.raises(BrokerError) as by_password:
        await logins.login("guest", "guest", VETH_ADDRESS)
    with pytest.raises(BrokerError) as by_certificate:
        await logins.login_certified("guest", VETH_ADDRESS)
    assert by_password.value.code == by_certificate.value.code == Code.LOGIN_REFUSED
