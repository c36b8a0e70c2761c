"""The one-time permission for a node that has a secret and no peers to form a new cluster.

It is a file in the data directory, so it disappears with the data. It is written without the directory's
lock, so that it can be given to a node that is already running.
"""

from pathlib import Path

from leveret.storage.files import sync_directory, synced

_FILE_NAME = "bootstrap"


def allow_bootstrap(data_directory: Path) -> None:
    data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with synced(data_directory / _FILE_NAME):
        pass
    sync_directory(data_directory)


def is_bootstrap_allowed(data_directory: Path) -> bool:
    return (data_directory / _FILE_NAME).exists()


def revoke_bootstrap(data_directory: Path) -> None:
    (data_directory / _FILE_NAME).unlink(missing_ok=True)
