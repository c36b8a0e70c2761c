import os
import subprocess
import sys

from celery import Celery

from tests.amqp.raw import PATIENCE


def test_worker_runs_tasks_with_results_and_retries_through_a_leader_kill(make_cluster):
    cluster = make_cluster()
    leader = cluster.leader()
    followers = [node.url("amqp") for node in cluster.nodes if node is not leader]
    # The worker starts on the leader, so it loses its connection too, and moves to the next address.
    environment = {**os.environ, "CELERY_TEST_URL": ";".join([leader.url("amqp"), *followers])}
    command = [sys.executable, "-m", "celery", "-A", "tests.amqp.celery_tasks", "worker", "--pool=threads"]
    with (
        subprocess.Popen([*command, "--concurrency=2", "--without-mingle"], env=environment) as worker,
        Celery(broker=followers[1], backend="rpc://", set_as_current=False) as client,
    ):
        try:
            # Were the prefetch per consumer, these would fill it, and nothing else would run for an hour.
            for _ in range(10):
                client.send_task("square", [0], countdown=3600)
            assert client.send_task("square", [2]).get(PATIENCE) == [4, 2]
            results = [client.send_task("square", [number]) for number in range(30)]
            leader.kill()
            results += [client.send_task("square", [number]) for number in range(30, 60)]
            assert [result.get(PATIENCE) for result in results] == [[n * n, n % 3] for n in range(60)]
        finally:
            worker.kill()
