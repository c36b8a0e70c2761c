"""Deletion protection, and the prompt of `leveret vhost delete`."""

import json

from tests.cli.terminal import run_on_terminal


def test_imported_protection_refuses_deletion_and_is_exported(api, unique_name):
    metadata = {"protected_from_deletion": True, "description": "orders", "tags": ["production"]}
    api.post("definitions", vhosts=[{"name": unique_name, "metadata": metadata}])
    path = f"vhosts/{unique_name}"
    api.put(path, protected_from_deletion=False)  # As in RabbitMQ, this does not lift it.
    response = api.send("DELETE", path)
    assert response.status == 412 and response.body["error"] == "precondition_failed"
    assert api.get(path)["protected_from_deletion"] is True
    expected = {"name": unique_name, "metadata": metadata | {"default_queue_type": "classic"}}
    assert expected in api.get("definitions")["vhosts"]

    assert api.status("DELETE", f"{path}/deletion/protection") == 204
    assert api.status("DELETE", path) == 204
    assert api.status("POST", f"{path}/deletion/protection") == 404
    api.put(path)
    assert api.get(path)["description"] == ""
    assert api.status("POST", f"{path}/deletion/protection") == 204
    assert api.status("DELETE", path) == 412


def test_protection_is_imported_beside_an_invalid_setting(api, unique_name):
    metadata = {"protected_from_deletion": True, "default_queue_type": "qourum"}
    assert api.post("definitions", vhosts=[{"name": unique_name, "metadata": metadata}])["not_imported"]
    assert api.status("DELETE", f"vhosts/{unique_name}") == 412


def test_cli_sets_and_lifts_protection(api, node, unique_name, run_cli):
    api.put(f"vhosts/{unique_name}")
    assert run_cli(node.url(), "vhost", "protect", unique_name).returncode == 0
    rows = json.loads(run_cli(node.url(), "vhost", "list", "--json").stdout)
    assert {"name": unique_name, "protected_from_deletion": True} in rows
    process = run_cli(node.url(), "vhost", "delete", unique_name)
    assert process.returncode == 1 and "protected from deletion" in process.stderr
    assert run_cli(node.url(), "vhost", "unprotect", unique_name).returncode == 0
    assert run_cli(node.url(), "vhost", "delete", unique_name).returncode == 0


def test_vhost_delete_prompts_with_the_message_count(api, node, unique_name):
    api.put(f"vhosts/{unique_name}")
    for queue, arguments in (("plain", {}), ("stream", {"x-queue-type": "stream"})):
        api.put(f"queues/{unique_name}/{queue}", arguments=arguments)
        api.publish(unique_name, queue, "one")
    api.publish(unique_name, "plain", "two", properties={"headers": {"x-delay": 600_000}})
    api.ok("DELETE", f"permissions/{unique_name}/guest")  # An administrator needs none to delete it.

    status, output = run_on_terminal(node.url(), "vhost", "delete", unique_name, answer="n")
    assert status == 1 and f"This deletes virtual host {unique_name!r} with 3 messages." in output
    assert api.status("GET", f"vhosts/{unique_name}") == 200
    assert run_on_terminal(node.url(), "vhost", "delete", unique_name, answer="y")[0] == 0
    assert api.status("GET", f"vhosts/{unique_name}") == 404
