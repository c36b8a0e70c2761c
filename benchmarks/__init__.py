"""Leveret beside RabbitMQ and NATS, on this machine: `python -m benchmarks --help`."""
