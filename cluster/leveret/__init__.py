"""Leveret: a replicated message broker. Programs use `leveret.client`."""
