"""RabbitMQ's definitions JSON: users, virtual hosts, policies, exchanges, queues and bindings."""

from leveret.broker.definitions.exporting import export_definitions, serve_exports
from leveret.broker.definitions.filling import serve_imports
from leveret.broker.definitions.importing import import_definitions
from leveret.broker.definitions.report import Report

__all__ = ["Report", "export_definitions", "import_definitions", "serve_exports", "serve_imports"]
