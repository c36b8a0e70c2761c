"""Export and import of definitions."""

from aiohttp import web

from leveret.broker.definitions import export_definitions, import_definitions
from leveret.management.call import Call, Routes, done
from leveret.model.errors import BrokerError, Code

routes = Routes()

_PATHS = ("definitions", "definitions/{vhost}")


@routes("GET", *_PATHS, role="administrator")
async def export(call: Call) -> object:
    body = await export_definitions(call.operator, call.path.get("vhost"))
    return web.Response(body=body, content_type="application/json")


@routes("POST", *_PATHS, role="administrator")
async def load(call: Call) -> object:
    if call.query.keys() - {"dry_run"} or "" in call.query.values():  # A slip must not make it a real run.
        raise BrokerError(Code.INVALID, "the only parameter is dry_run=true")
    dry_run = call.option("dry_run", bool, False)
    report = await import_definitions(
        call.operator, call.admin, await call.request.read(), call.path.get("vhost"), dry_run
    )
    return report if dry_run or report.not_imported else done()
