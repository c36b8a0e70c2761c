"""gRPC calls over HTTP/2, on the event loop, for the node and for the client.

grpcio passes every message through several threads, which costs more than the broker's own work on it.
"""
