"""An import does what its dry run reports, where its URL says."""

import json

import pytest

from tests.accounts.logins import create_rabbitmq_hash

ALL_RIGHTS = {"configure": ".*", "write": ".*", "read": ".*"}


def list_queue_names(api, vhost):
    return [queue["name"] for queue in api.get(f"queues/{vhost}")]


def test_rabbitmq_export_of_one_vhost_lands_in_the_vhost_of_the_url(api, node, unique_name, run_cli):
    api.put(f"vhosts/{unique_name}")
    export = {
        "rabbitmq_definition_format": "single_virtual_host",
        "original_vhost_name": "elsewhere",
        "metadata": {"tags": [], "default_queue_type": "quorum", "protected_from_deletion": True},
        "limits": {"max-queues": 5},
        "queues": [{"name": unique_name, "durable": True, "auto_delete": False, "arguments": {}}],
    }
    process = run_cli(node.url(vhost=unique_name), "definitions", "import", "-", stdin=json.dumps(export))
    assert process.returncode == 0
    assert list_queue_names(api, unique_name) == [unique_name]
    assert unique_name not in list_queue_names(api, "%2F")
    assert api.get(f"queues/{unique_name}/{unique_name}")["type"] == "quorum"
    assert api.get(f"vhost-limits/{unique_name}")[0]["value"] == {"max-queues": 5}
    assert api.status("DELETE", f"vhosts/{unique_name}") == 412


@pytest.mark.parametrize("is_export", [True, False])
def test_url_overrides_the_source_vhost_of_an_export_only(api, node, unique_name, run_cli, is_export):
    api.put(f"vhosts/{unique_name}")
    definitions = {"queues": [{"name": unique_name, "vhost": "/"}]}
    if is_export:
        definitions["leveret_version"] = api.get("definitions/%2F")["leveret_version"]
    run_cli(node.url(vhost=unique_name), "definitions", "import", "-", stdin=json.dumps(definitions))
    assert list_queue_names(api, unique_name) == ([unique_name] if is_export else [])
    assert api.status("DELETE", f"queues/%2F/{unique_name}") == (404 if is_export else 204)


def create_defective_definitions(name):
    """By defect: a file of which exactly one part is not imported."""
    user = {"name": name, "password_hash": create_rabbitmq_hash("secret"), "tags": ""}
    topic_permission = {"user": name, "vhost": name, "exchange": "amq.topic", "write": "^a", "read": "^a"}
    limits = {"vhost": name, "component": "vhost-limits", "name": "limits"}
    sections = {
        "empty exchange": {"topic_permissions": [topic_permission | {"exchange": ""}]},
        "long exchange": {"topic_permissions": [topic_permission | {"exchange": "x" * 300}]},
        "too many tags": {"users": [user | {"tags": [f"tag{index}" for index in range(65)]}]},
        "empty tag": {"users": [user | {"tags": [""]}]},
        "user limit": {"users": [user | {"limits": {"max-channels": 2**40}}]},
        "vhost limit": {"parameters": [limits | {"value": {"max-connections": 2**40}}]},
        "misspelt section": {"topic-permissions": [topic_permission]},
    }
    return {defect: {"vhosts": [{"name": name}], "users": [user]} | each for defect, each in sections.items()}


@pytest.mark.parametrize("defect", create_defective_definitions(""))
def test_dry_run_and_import_give_the_same_report(api, unique_name, defect):
    definitions = create_defective_definitions(unique_name)[defect]
    dry_run_report = api.ok("POST", "definitions?dry_run=true", definitions)
    assert len(dry_run_report["not_imported"]) == 1
    assert (api.status("GET", f"users/{unique_name}"), api.status("GET", f"vhosts/{unique_name}")) == (
        404,
        404,
    )
    assert api.ok("POST", "definitions", definitions) == dry_run_report | {"dry_run": False}


def test_dry_run_reports_the_limit_on_virtual_hosts(api):
    free_count = 120 - len(api.get("vhosts"))
    vhosts = [{"name": f"dry-run-{index}"} for index in range(free_count + 1)]
    report = api.post("definitions?dry_run=true", vhosts=vhosts)
    assert (report["imported"], len(report["not_imported"])) == ({"vhosts": free_count}, 1)


def test_exit_status_is_1_unless_everything_is_imported(api, node, unique_name, run_cli):
    definitions = create_defective_definitions(unique_name)["empty exchange"]
    definitions["permissions"] = [{"user": unique_name, "vhost": unique_name, **ALL_RIGHTS}]
    dry_run, real_run = (
        run_cli(node.url(), "definitions", "import", "-", "--json", *options, stdin=json.dumps(definitions))
        for options in (["--dry-run"], [])
    )
    assert (dry_run.returncode, real_run.returncode) == (1, 1)
    assert dry_run.stdout == real_run.stdout
    assert json.loads(real_run.stdout)["imported"] == {"permissions": 1, "users": 1, "vhosts": 1}


def test_what_rabbitmq_generates_itself_is_imported_in_full(api, unique_name):
    metadata = {"description": "Default virtual host", "tags": [], "default_queue_type": "undefined"}
    definitions = {
        "vhosts": [{"name": unique_name, "limits": [], "metadata": metadata}],
        "global_parameters": [
            {"name": "cluster_name", "value": "rabbit@host"},
            {"name": "cluster_tags", "value": []},
            {"name": "internal_cluster_id", "value": "rabbitmq-cluster-id-x"},
        ],
    }
    assert api.status("POST", "definitions", definitions) == 204


@pytest.mark.parametrize(
    ("content", "expected_reason"),
    [
        ('{"queues": []}'.encode("utf-16"), "the encoding is UTF-16: save the file as UTF-8"),
        ('{"queues": []}'.encode("utf-16-be"), "the encoding is UTF-16-BE: save the file as UTF-8"),
        ('{\n"queues": [\n{"name": "é"}]}'.encode("cp1252"), "line 3 is not valid UTF-8"),
        (b'{\n"queues": [\n{"name": "a"}\n{"name": "b"}]}', "invalid JSON at line 4, column 1"),
        (b'\xef\xbb\xbf{\r\n"queues": [\r\n', "invalid JSON at line 3, column 1"),
        (b'{\n"policies": NaN}', "invalid JSON at line 2, column 13"),
    ],
    ids=["utf-16", "utf-16-be", "cp1252", "missing comma", "truncated", "NaN"],
)
def test_unreadable_file_names_its_encoding_or_line(api, content, expected_reason):
    response = api.send("POST", "definitions", content)
    assert response.status == 400 and expected_reason in response.body["reason"]


def test_import_does_not_give_guest_its_default_password_back(make_cluster, run_cli):
    (node,) = make_cluster(1, admin_user="guest", admin_password="chosen by the operator").nodes
    guest = {"name": "guest", "password_hash": create_rabbitmq_hash("guest"), "tags": ["administrator"]}
    process = run_cli(node.url(), "definitions", "import", "-", stdin=json.dumps({"users": [guest]}))
    assert process.returncode == 1
    assert "the default one" in process.stdout + process.stderr
    assert node.status() is not None
