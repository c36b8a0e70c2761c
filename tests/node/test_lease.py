from random import Random

from leveret.machine.entries import Batch
from leveret.machine.machine import Applied
from leveret.machine.virtual_host import VirtualHost
from leveret.model.commands import Barrier
from leveret.model.limits import MiB
from leveret.node.lease import Lease


class Machine:
    leases = (1,)


def test_one_large_batch_leaves_room_to_read_the_next_and_two_do_not():
    lease, relieved = Lease("a", VirtualHost, lambda data: None, lambda: None, Random(0)), []
    lease.number = 1
    for congested in (False, True):
        lease.submit_messages(lambda first: Barrier(), [], [], 16 * MiB, lambda result: None)
        lease.flush()
        assert lease.congested is congested
    lease.when_relieved(lambda: relieved.append(lease.congested))
    lease.applied(Machine, Applied(Batch(1, 1, [], [], []), [None], [], [0]))
    assert relieved == [False]
