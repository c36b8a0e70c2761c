"""Codecs: bytes in, values out, no sockets."""
