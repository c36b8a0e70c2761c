"""Raft for one group, without I/O. pysyncobj elects and replicates; this package makes it safe."""

from leveret.consensus.divergence import DivergenceError
from leveret.consensus.replica import Application, Replica
from leveret.consensus.tuning import Tuning

__all__ = ["Application", "DivergenceError", "Replica", "Tuning"]
