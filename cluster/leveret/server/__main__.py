"""`python -m leveret.server [FILE]` is `leveret serve` without the time it takes to load the command line."""

import sys
from pathlib import Path

from leveret.server.process import run

sys.exit(run(Path(sys.argv[1]) if sys.argv[1:] else None))
