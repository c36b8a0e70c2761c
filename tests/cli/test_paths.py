"""A URL, a remote location or an unexpanded `~` never becomes a local file name."""

import subprocess
import sys

import pytest

from leveret.server.config import ConfigError, load

REMOTE = "is a URL or a remote location"


@pytest.fixture
def run_cli(tmp_path, monkeypatch):
    """Runs the command line in the empty directory `work`, beside the home directory `home`."""
    for name in ("work", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))

    def run(*arguments):
        command = [sys.executable, "-c", "from leveret.cli import main; main()", *arguments]
        return subprocess.run(
            command, cwd=tmp_path / "work", capture_output=True, text=True, check=False, timeout=60
        )

    return run


@pytest.mark.parametrize("target", ["s3://bucket/monday", "backup@nas:monday", "-"])
def test_backup_to_a_target_that_is_not_local_is_refused(single, run_cli, tmp_path, target):
    result = run_cli("backup", "create", target, "--url", single.url())
    assert result.returncode == 2
    assert f"write ./{target} for a local path" in result.stderr
    assert list((tmp_path / "work").iterdir()) == []


@pytest.mark.parametrize(
    "arguments",
    [("tls",), ("local", "--dir"), ("serve", "--config"), ("backup", "verify"), ("backup", "restore")],
    ids=" ".join,
)
def test_every_path_argument_refuses_a_url(run_cli, tmp_path, arguments):
    result = run_cli(*arguments, "gs://bucket/leveret")
    assert (result.returncode, REMOTE in result.stderr) == (2, True)
    assert list((tmp_path / "work").iterdir()) == []


@pytest.mark.parametrize(
    ("argument", "expected"),
    [("~/tls", "home/tls"), ("./a:b", "work/a:b"), ("2030-01-31T09:00:00", "work/2030-01-31T09:00:00")],
)
def test_local_path_argument_is_used(run_cli, tmp_path, argument, expected):
    assert run_cli("tls", argument).returncode == 0
    assert {file.parent for file in tmp_path.rglob("*.key")} == {tmp_path / expected}


@pytest.mark.parametrize("key", ["data_dir", "pid_file", "secret_file", "tls_ca_file"])
@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("s3://bucket/data", REMOTE),
        ("10.0.0.1:/export", REMOTE),
        ("[::1]:data", REMOTE),
        ("\\\\nas\\data", REMOTE),
        ("$HOME/data", r"unexpanded variable \$HOME"),
        ("~no-such-user/data", "no known home directory"),
    ],
)
def test_path_setting_that_is_not_local_is_refused(tmp_path, key, value, reason):
    file = tmp_path / "leveret.toml"
    file.write_text(f"{key} = '{value}'")
    with pytest.raises(ConfigError, match=f"{key}: .*{reason}"):
        load(file, {})
    with pytest.raises(ConfigError, match=f"LEVERET_{key.upper()}: .*{reason}"):
        load(None, {f"LEVERET_{key.upper()}": value})


def test_tilde_in_a_setting_is_expanded_unless_the_literal_path_exists(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    file = tmp_path / "leveret.toml"
    file.write_text("data_dir = '~/data'")
    assert load(file, {}).data_dir == str(tmp_path / "home" / "data")
    (tmp_path / "~" / "data").mkdir(parents=True)
    with pytest.raises(ConfigError, match=r"is ambiguous.*write \./~/data"):
        load(file, {})
