"""Clusters of real processes on free ports. A node that logs a traceback fails the test."""

import shutil
from contextlib import ExitStack, contextmanager

import pytest

from leveret.server.local import LocalCluster
from tests.cluster import tracebacks


@contextmanager
def _cluster(directory, nodes, settings, start=True):
    cluster = LocalCluster(directory, nodes, port_offset=None, settings=settings)
    try:
        if start:
            cluster.start()
            cluster.wait_ready()
        yield cluster
    finally:
        cluster.kill()
        for node in cluster.nodes:
            shutil.rmtree(node.data_dir, ignore_errors=True)
    assert not (found := tracebacks(cluster)), "\n".join(found)


@pytest.fixture(scope="session")
def single(tmp_path_factory):
    """One node that all tests share: use names of your own, and do it no harm."""
    with _cluster(tmp_path_factory.mktemp("single"), 1, {}) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def trio(tmp_path_factory):
    """Three nodes that all tests share: use names of your own, and do them no harm."""
    with _cluster(tmp_path_factory.mktemp("trio"), 3, {}) as cluster:
        yield cluster


@pytest.fixture
def make_cluster(tmp_path_factory):
    """`make_cluster(nodes=3, start=True, **settings)`: a cluster of the test's own, to kill and wipe."""
    with ExitStack() as clusters:
        yield lambda nodes=3, start=True, **settings: clusters.enter_context(
            _cluster(tmp_path_factory.mktemp("cluster"), nodes, settings, start)
        )
