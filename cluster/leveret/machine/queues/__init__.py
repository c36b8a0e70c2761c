"""Queues: `queue` is the core, and each other file is one part or feature."""
