"""STOMP 1.0, 1.1 and 1.2 as bytes in and events out."""
