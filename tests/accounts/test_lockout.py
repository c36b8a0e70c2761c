"""No change locks out the last administrator, and a node's host can reset a forgotten password."""

import json
import os
import time

import pytest

from leveret.node.passwords import hash_password
from tests.accounts.logins import create_rabbitmq_hash
from tests.cluster import wait_until
from tests.management.api import Api


def test_last_administrator_keeps_its_password(make_cluster, run_cli):
    cluster = make_cluster(1, admin_user="admin", admin_password="secret")
    api = Api(cluster.nodes[0].ports["http"], "admin", "secret")
    api.put("users/certificate-only", tags="administrator")
    api.add_user("bystander", "management")

    for arguments in (("set", "admin", "--no-password"), ("set", "admin", "--tags", ""), ("delete", "admin")):
        process = run_cli(cluster.url(), "user", *arguments)
        assert process.returncode == 1 and "last administrator with a password" in process.stderr
    for method, path, body in (
        ("PUT", "users/admin", {"tags": "administrator"}),
        ("PUT", "users/admin", {"tags": "administrator", "password": ""}),
        ("PUT", "users/admin", {"tags": "administrator", "password_hash": create_rabbitmq_hash("")}),
        ("DELETE", "users/admin", None),
        ("POST", "users/bulk-delete", {"users": ["admin", "bystander"]}),
    ):
        response = api.send(method, path, body)
        assert response.status == 400 and "last administrator with a password" in response.body["reason"]
    assert [user["name"] for user in api.get("users")] == ["admin", "bystander", "certificate-only"]

    successor = api.add_user("successor", "administrator")
    api.put("users/admin", tags="administrator")
    assert successor.get("users/admin")["has_password"] is False


@pytest.mark.parametrize("password_hash", ["", create_rabbitmq_hash("")], ids=["none", "empty"])
def test_import_keeps_the_password_of_the_importing_user(api, unique_name, password_hash):
    importer = api.add_user(unique_name, "administrator")
    users = [{"name": unique_name, "tags": "administrator", "password_hash": password_hash}]
    for query in ("?dry_run=true", ""):
        assert importer.post(f"definitions{query}", users=users)["not_imported"] == [
            f"user {unique_name!r}: it would remove the password of the user who is importing"
        ]
    assert importer.status("GET", "whoami") == 200


@pytest.mark.parametrize("node_count", [1, 3])
def test_password_is_reset_on_the_host_without_a_login(make_cluster, run_cli, node_count):
    cluster = make_cluster(node_count, admin_user="admin", admin_password="forgotten")
    command = ("user", "reset-password", "--config", cluster.nodes[-1].config_path)

    process = run_cli("", *command, "root", stdin="new password\n")
    assert process.stderr == "leveret: there is no user 'root': the administrators are 'admin'\n"
    assert run_cli("", *command, "admin", stdin="new password\n").returncode == 0

    for node in cluster.nodes:
        assert Api(node.ports["http"], "admin", "new password").get("whoami")["tags"] == ["administrator"]
        assert Api(node.ports["http"], "admin", "forgotten").status("GET", "whoami") == 401
        assert list(node.data_dir.glob("password-reset*")) == []


@pytest.mark.parametrize("defect", ["expired", "writable by others", "owned by another user", "symlink"])
async def test_node_ignores_a_request_file_that_the_command_did_not_just_write(
    api, node, unique_name, tmp_path, defect
):
    if defect == "owned by another user" and os.geteuid() != 0:
        pytest.skip("only root can create another user's file")
    user = api.add_user(unique_name, "management")
    request = {
        "user": unique_name,
        "password_hash": await hash_password("other"),
        "expires_at": time.time() + (-1 if defect == "expired" else 600),
    }
    staged_path, request_path = tmp_path / "request", node.data_dir / "password-reset"
    staged_path.write_text(json.dumps(request) + "\n")
    staged_path.chmod(0o666 if defect == "writable by others" else 0o600)
    if defect == "owned by another user":
        os.chown(staged_path, 12345, -1)
    log_length = len(node.log())
    if defect == "symlink":
        request_path.symlink_to(staged_path)
    else:
        staged_path.rename(request_path)
    wait_until(lambda: "a password reset: " in node.log()[log_length:], "the refusal in the log")
    assert not os.path.lexists(request_path)
    assert user.status("GET", "whoami") == 200
