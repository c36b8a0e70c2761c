import pytest

from leveret.node.agreed_time import AgreedTime

YEAR = 365 * 86_400


class Clocks:
    def __init__(self, nodes, error=0):
        self.elapsed, self.error = 0, error
        self.time = AgreedTime(nodes, lambda: self.true() + self.error, lambda: self.elapsed)

    def true(self):
        return 1_000_000_000 + self.elapsed

    def hear(self, **errors):
        for peer, error in errors.items():
            self.time.heard(peer, self.true() + error)
        self.time.update()
        return self.time.now() - self.true()


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
def test_one_bad_clock_moves_nothing(jump):
    assert Clocks(3, error=jump).hear(b=0, c=0) == 0
    assert Clocks(3).hear(b=jump, c=0) == 0
    assert Clocks(5, error=jump).hear(b=jump, c=0, d=0, e=0) == 0


def test_time_follows_a_jump_that_a_majority_sees():
    clocks = Clocks(3)
    clocks.hear(b=0, c=0)
    assert clocks.hear(b=YEAR, c=YEAR) == YEAR


def test_time_runs_on_while_no_majority_agrees():
    clocks = Clocks(3)
    clocks.hear(b=0)
    clocks.elapsed, clocks.error = 60, YEAR
    assert clocks.hear(b=0) == 0


def test_node_that_starts_with_a_fast_clock_takes_its_only_peers():
    assert Clocks(3, error=YEAR).hear(b=0) == 0


def test_node_alone_follows_its_own_clock():
    clocks = Clocks(1)
    clocks.error = YEAR
    assert clocks.hear() == YEAR
