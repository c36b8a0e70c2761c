"""Durable ordered tables."""
