"""An empty node with a secret and no peers forms a cluster only after `leveret node bootstrap`."""

import pytest

from tests.cluster import declare, drain, publish, wait_until
from tests.rescue.test_procedures import leveret

HINT = "run `leveret node bootstrap` once"


@pytest.mark.parametrize("lists_itself", [False, True])
def test_emptied_founder_forms_no_second_cluster_while_the_others_are_down(make_cluster, lists_itself):
    founder = make_cluster(start=False).nodes[0]
    founder.settings["peers"] = {founder.name: founder.address("peer")} if lists_itself else {}
    founder.start()
    wait_until(lambda: founder.ready() or HINT in founder.log(), "the node's decision")
    assert not founder.ready()

    leveret("node", "bootstrap", "--config", founder.config_path)
    founder.wait_ready()
    declare(founder, "orders")
    publish(founder, "orders", [b"one"])
    refusal = leveret("node", "bootstrap", "--config", founder.config_path, status=1)
    assert "already belongs to a cluster" in refusal
    assert not (founder.data_dir / "bootstrap").exists()
    founder.kill()
    founder.start()
    founder.wait_ready()
    assert drain(founder, "orders") == [b"one"]

    founder.wipe()
    founder.log_path.unlink()
    founder.start()
    wait_until(lambda: founder.ready() or HINT in founder.log(), "the node's decision")
    assert not founder.ready()


def test_bootstrap_is_refused_for_a_node_with_peers(make_cluster):
    node = make_cluster(start=False).nodes[0]
    node.write_config()
    assert "node1 has peers" in leveret("node", "bootstrap", "--config", node.config_path, status=1)
    assert not node.data_dir.exists()
