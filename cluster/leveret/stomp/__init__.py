"""STOMP over TCP and WebSocket."""
