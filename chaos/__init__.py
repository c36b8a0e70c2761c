"""Breaks a cluster on a seeded schedule while clients use it, then checks what the clients saw."""
