import re
from pathlib import Path

import msgspec
import pytest

from leveret.server.config import Config, ConfigError, load

SECRET = "0123456789abcdef"
CLUSTER = f"""name = "b"
secret = "{SECRET}"
disk_free_limit = "2 GB"
data_dir = "data"

[peers]
a = "alpha"
b = "beta:1"
c = "[::1]:2"
"""


def from_text(tmp_path, text, **environment):
    (tmp_path / "leveret.toml").write_bytes(text.encode())
    return load(tmp_path / "leveret.toml", environment)


def test_no_configuration_gives_one_node_on_loopback():
    config = load(None, {"PATH": "/bin", "LEVERET_URL": "grpc://x", "LEVERET_SECRET": ""})
    assert (config.host, config.grpc_port, config.peer_addresses()) == ("127.0.0.1", 7672, {})


def test_file_gives_peers_sizes_and_paths_beside_it(tmp_path):
    config = from_text(tmp_path, CLUSTER)
    assert config.peer_addresses() == {"a": ("alpha", 25672), "c": ("::1", 2)}
    assert config.disk_free_limit == 2_000_000_000
    assert config.data_dir == str(tmp_path / "data")
    assert SECRET not in repr(config)


def test_byte_order_mark_and_crlf_read_the_same(tmp_path):
    assert from_text(tmp_path, "\ufeff" + CLUSTER.replace("\n", "\r\n")) == from_text(tmp_path, CLUSTER)


def test_variables_override_the_file(tmp_path):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbfanother secret, long enough\r\n")
    config = from_text(
        tmp_path,
        CLUSTER,
        LEVERET_PEERS="a, b, c=gamma:9",
        LEVERET_SECRET_FILE=str(tmp_path / "secret"),
        LEVERET_LOG_JSON="true",
        LEVERET_WEBSOCKET_ORIGINS="https://a, https://b",
        LEVERET_AMQP_PORT="1234",
        LEVERET_MEMORY_LIMIT="512MiB",
        LEVERET_ADVERTISED_PORTS="grpc=1,amqp=2",
    )
    assert config.peer_addresses() == {"a": ("a", 25672), "c": ("gamma", 9)}
    assert config.secret == "another secret, long enough"
    assert (config.log_json, config.amqp_port, config.memory_limit) == (True, 1234, 512 << 20)
    assert config.websocket_origins == ["https://a", "https://b"]
    assert config.advertised_ports == {"grpc": 1, "amqp": 2}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("grcp_port = 1", "leveret.toml: unknown key 'grcp_port'; the nearest is 'grpc_port'"),
        ("grpc_port = 70000", "leveret.toml: grpc_port: Expected `int` <= 65535"),
        ('memory_limit = "lots"', "leveret.toml: memory_limit: 'lots' is not a size"),
        ("memory_limit = 0.6", "leveret.toml: memory_limit: '0.6' is not a size"),
        ('[peers]\na = "x"\nmax_connections = 9', "'max_connections' belongs above the [peers] line"),
        ("name = ", "leveret.toml: Invalid value"),
        ('[peers]\na = "x:y"', "leveret.toml: peers: 'x:y' is not an address"),
        ('[peers]\na = "x"\nsecret = "y"', "'secret' belongs above the [peers] line"),
        ('peers = {node1 = "x", node2 = "y"}', "set name"),
        ('name = "a"\npeers = {a = "x", b = "y"}', "leveret.toml: the nodes of a cluster share a secret"),
        ('secret = "x"\nsecret_file = "y"', "not both"),
        ('secret_file = "missing"', "cannot read secret_file"),
        ('admin_user = "root"', "together with admin_password"),
        ("grpc_port = 5672", "grpc_port and amqp_port are both 5672"),
        ('name = "nœud"', "name: 'nœud' must be 1 to 63 ASCII letters"),
        ('trusted_proxies = ["nginx"]', "trusted_proxies: 'nginx' is not an IP address or a network"),
        ('trusted_proxies = ["0.0.0.0/0"]', "would let every client choose its own address"),
        ('proxy_protocol_listeners = ["amqp"]', "needs the addresses of the proxies in trusted_proxies"),
    ],
)
def test_mistake_is_named(tmp_path, text, complaint):
    with pytest.raises(ConfigError, match=re.escape(complaint)):
        from_text(tmp_path, text)


@pytest.mark.parametrize("content", [SECRET.encode("utf-16-le"), f"\x1b[32m{SECRET}\x1b[0m".encode()])
def test_secret_file_with_control_characters_is_refused(tmp_path, content):
    (tmp_path / "secret").write_bytes(content)
    with pytest.raises(ConfigError, match="contains the control character"):
        from_text(tmp_path, 'secret_file = "secret"')


def test_mistaken_variable_is_named(caplog):
    with pytest.raises(ConfigError, match="LEVERET_DATADIR; the nearest is LEVERET_DATA_DIR"):
        load(None, {"LEVERET_DATADIR": "x"})
    load(None, dict.fromkeys(["LEVERET_PASSWORD", "LEVERET_ADMIN", "LEVERET_BIND", "LEVERET_TLS"], "x"))
    assert "ignoring unknown variable LEVERET_PASSWORD; the nearest is LEVERET_ADMIN_PASSWORD" in caplog.text
    with pytest.raises(ConfigError, match="LEVERET_LOG_LEVEL"):
        load(None, {"LEVERET_LOG_LEVEL": "loud"})


@pytest.mark.parametrize("service", ["", "_AMQP", "_GRPC", "_HTTP", "_STOMP", "_PEER", "_ADMIN"])
def test_variables_of_kubernetes_services_and_docker_links_are_ignored(service, caplog):
    variables = {
        "PORT": "tcp://10.0.0.1:5672",
        "PORT_5672_TCP": "tcp://[fd00::1]:5672",
        "PORT_5672_TCP_PROTO": "tcp",
        "PORT_5672_TCP_PORT": "5672",
        "PORT_53_UDP_ADDR": "10.0.0.1",
        "SERVICE_HOST": "10.0.0.1",
        "SERVICE_PORT": "5672",
        "SERVICE_PORT_AMQP": "5672",
        "NAME": "/web/leveret",
        "ENV_LEVERET_HOST": "0.0.0.0",
    }
    assert load(None, {f"LEVERET{service}_{key}": value for key, value in variables.items()}) == Config()
    assert caplog.text == ""


def test_service_variable_does_not_override_the_file(tmp_path):
    assert from_text(tmp_path, "amqp_port = 1", LEVERET_AMQP_PORT="udp://10.0.0.1:5672").amqp_port == 1


def test_every_key_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    assert [field.name for field in msgspec.structs.fields(Config) if f"`{field.name}`" not in page] == []
