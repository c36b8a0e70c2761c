"""Exchanges, bindings and routing. Each exchange type is one file, listed in `exchange.TYPES`."""
