"""Fills the nodes' shared volume with the cluster's secret and its first administrator.

Each comes from the environment (LEVERET_SECRET; LEVERET_ADMIN, as user:password), or is generated once.
With host names in LEVERET_TLS, it also makes or renews a certificate for them.
It fails, and so no node starts, if LEVERET_BIND would open guest/guest to the network.
"""

import json
import os
import secrets
import sys
import tomllib
from pathlib import Path

from leveret.node.sockets import is_loopback_name
from leveret.server.authority import Authority

WELL_KNOWN_LOGIN = ("guest", "guest")


def save(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    with draft.open("w", encoding="utf-8") as file:
        file.write(text + "\n")
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    os.fsync(directory)
    os.close(directory)


def read_administrator(directory: Path) -> tuple[str, str] | None:
    """The user and password that an earlier run saved."""
    if not (directory / "leveret.toml").exists():
        return None
    user = tomllib.loads((directory / "leveret.toml").read_text("utf-8"))["admin_user"]
    return user, (directory / "admin-password").read_text("utf-8").strip()


def main(directory: Path) -> None:
    os.umask(0o077)
    secret, admin = os.environ.get("LEVERET_SECRET"), os.environ.get("LEVERET_ADMIN")
    user, _, password = (admin or f"admin:{secrets.token_hex(16)}").partition(":")
    if not (user and password):
        sys.exit("LEVERET_ADMIN must be user:password, such as guest:guest")
    saved_login = read_administrator(directory)
    bind_address = os.environ.get("LEVERET_BIND") or "127.0.0.1"
    is_public = not is_loopback_name(bind_address.strip("[]"))
    if is_public and (saved_login or (user, password.strip())) == WELL_KNOWN_LOGIN:
        if not admin or user == "guest":
            sys.exit(
                f"LEVERET_BIND={bind_address} would let the network log in as guest/guest: name another user "
                "in LEVERET_ADMIN. If the cluster exists, first create that user with `leveret user set`."
            )
        print(f"The nodes' admin_user becomes {user}, so guest can log in only inside a container.")
        saved_login = None
    if secret or not (directory / "secret").exists():
        save(directory / "secret", secret or secrets.token_hex(32))
    if saved_login is None:
        save(directory / "admin-password", password)
        settings = {"secret_file": "secret", "admin_user": user, "admin_password_file": "admin-password"}
        lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings.items())
        save(directory / "leveret.toml", "\n".join(lines))
    elif admin:
        print("The first administrator is already set, so LEVERET_ADMIN changes nothing.")
    if hosts := os.environ.get("LEVERET_TLS", "").replace(",", " ").split():
        try:
            Authority(directory / "tls").issue_node("nodes", hosts)
        except ValueError as error:
            sys.exit(f"LEVERET_TLS: {error}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
