import signal
import threading

import pytest

from leveret.client import Client


def test_a_signal_that_reaches_another_thread_interrupts_a_blocked_call(single):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    elsewhere = threading.Timer(0.1, signal.raise_signal, [signal.SIGUSR1])
    try:
        with (
            Client(single.url()) as client,
            client.subscribe("amq.topic", ["silence"]) as consumer,
            pytest.raises(KeyboardInterrupt),
        ):
            elsewhere.start()
            consumer.receive()
    finally:
        signal.signal(signal.SIGUSR1, previous)
