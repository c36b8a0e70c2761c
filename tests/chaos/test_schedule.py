from chaos.run import Options
from chaos.schedule import RECOVERY, plan

DECK = Options(seed=0, duration=60).deck()


def test_seed_fixes_the_schedule():
    assert plan(7, 60, DECK) == plan(7, 60, DECK) != plan(8, 60, DECK)


def test_thirty_seeds_cover_every_fault():
    assert {step.fault for seed in range(1, 31) for step in plan(seed, 60, DECK)} == set(DECK)


def test_long_run_covers_every_fault_and_fills_its_time():
    steps = plan(1, 1800, DECK)
    assert {step.fault for step in steps} == set(DECK)
    assert 1800 - RECOVERY <= sum(step.hold + RECOVERY for step in steps) <= 1801


def test_each_named_fault_strikes_however_short_the_run():
    deck = Options(0, 1, faults=("wipe", "bridge", "kill-all")).deck()
    assert {step.fault for step in plan(5, 1, deck, whole_deck=True)} == set(deck)
