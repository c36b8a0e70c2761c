"""The replicated state machines. Pure: no clock, socket, disk or randomness."""
