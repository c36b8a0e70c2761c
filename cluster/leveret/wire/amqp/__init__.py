"""AMQP 0-9-1 as bytes in and events out, with no socket."""
