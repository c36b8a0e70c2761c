import subprocess
import sys
from pathlib import Path

from benchmarks import runner, tables
from benchmarks.brokers import Leveret
from benchmarks.results import LEVERET, RABBITMQ, Cell, Results, Run
from benchmarks.rows import AMQP_HEADLINE, GRPC_HEADLINE, ROWS, Row


def benchmarks(out, *options):
    command = [sys.executable, "-m", "benchmarks", "--out", out, "--scale", "0.005", *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Results.load(out / "results.json")


def cell(*rates, p99=None):
    return Cell([Run(rate, 1.0, 0.2, [0.5, 0.2, 0.2], 0, p99) for rate in rates])


def test_rows_are_measured_merged_with_earlier_ones_and_drawn(tmp_path):
    Results({AMQP_HEADLINE: {RABBITMQ: cell(1234)}}).save(tmp_path / "results.json")
    rows = [AMQP_HEADLINE, GRPC_HEADLINE, "STOMP, 1 KiB", "HTTP, get, 10 connections", "backlog, drain"]
    results = benchmarks(tmp_path, "--rounds", "2", "--rows", "|".join(rows))
    assert {row: len(cells[LEVERET].runs) for row, cells in results.comparison.items()} == dict.fromkeys(
        rows, 2
    )
    assert "| 1,234 | **" in (tmp_path / "comparison.md").read_text("utf-8")
    assert "1,234" in (tmp_path / "headline.svg").read_text("utf-8")


def test_row_with_encrypted_peers_is_measured(tmp_path):
    results = benchmarks(tmp_path, "--rounds", "1", "--rows", "^encrypted peers, 1 KiB")
    assert len(results.comparison["encrypted peers, 1 KiB"][LEVERET].runs) == 1


def test_growth_runs_ten_times_the_messages(tmp_path):
    usual, tenfold = benchmarks(tmp_path, "--growth", "--rows", "^16 B").growth["16 B"].runs
    assert tenfold.count == 10 * usual.count


async def test_row_that_fails_says_why_and_does_not_spoil_the_next():
    async def ruinous(stage):
        broker.kill_last_node()
        raise RuntimeError("no more queues")

    broker = Leveret()
    try:
        failed = await runner.compare(Row("ruinous", {LEVERET: ruinous}), [broker], 1, 0.005, 60)
        following = await runner.compare(ROWS[0], [broker], 1, 0.005, 60)
    finally:
        broker.stop()
    assert failed[LEVERET].failure == "failed setting up: no more queues"
    assert len(following[LEVERET].runs[0].node_cpu) == 3


def test_table_has_medians_spread_and_ratios():
    paced = "paced at 5,000 a second"
    text = tables.comparison(
        Results(
            {
                "16 B": {LEVERET: cell(900, 1100, 1000), RABBITMQ: cell(250)},
                "pull": {LEVERET: cell(700), RABBITMQ: Cell(failure="failed running: not done in 60 s")},
                paced: {LEVERET: cell(5000, p99=2.0), RABBITMQ: cell(5000, p99=6.0)},
            }
        )
    )
    assert "| 16 B | 1,000 ±10% | 250 | **4.0** |" in text
    assert "| pull | 700 | failed running: not done in 60 s |  |" in text
    assert f"| {paced} | p99 2.0 ms | p99 6.0 ms | **3.0** |" in text


def test_cost_that_grows_faster_than_the_work_is_reported():
    text = tables.growth(Results(growth={"100 queues": cell(1000, 950), "1,000 queues": cell(1000, 500)}))
    grown = [line.split(" | ")[0] for line in text.splitlines() if "grows" in line]
    assert grown == ["| 1,000 queues", "| 100 queues → 1,000 queues"]
