"""Runs the `leveret` command on a pseudo-terminal."""

import os
import pty
import subprocess
from contextlib import suppress

from tests.cli.conftest import LEVERET


def run_on_terminal(url, *arguments, answer="n"):
    """Types `answer` at each prompt. Returns the exit status and all output."""
    controller, terminal = pty.openpty()
    environment = os.environ | {"LEVERET_URL": url}
    with subprocess.Popen(
        [LEVERET, *arguments], stdin=terminal, stdout=terminal, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        output, answer_count = b"", 0
        with suppress(OSError):  # Linux reports EIO once the process has closed the terminal.
            while chunk := os.read(controller, 65536):
                output += chunk
                if output.count(b"[y/N]") > answer_count:
                    answer_count += 1
                    os.write(controller, answer.encode() + b"\n")
        os.close(controller)
    return process.returncode, output.decode()
