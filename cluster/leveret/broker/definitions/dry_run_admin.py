"""An `Admin` that applies its commands to an in-memory copy of the catalog."""

from copy import deepcopy

from leveret.broker.admin import Admin
from leveret.broker.definitions.rehearsal import create_scratch_machine
from leveret.broker.operator import Operator
from leveret.machine.catalog import Catalog
from leveret.machine.catalog_commands import CatalogCommand


class DryRunAdmin(Admin):
    """It runs the same validation and the same state machine, so it refuses what `Admin` would refuse."""

    def __init__(self, operator: Operator, certificate_login: bool = False) -> None:
        super().__init__(operator.node, operator.user, certificate_login)
        original, self._catalog = operator.catalog, create_scratch_machine(Catalog)
        self._catalog.roster = self._catalog.layout.roster = deepcopy(original.roster)
        self._catalog.accounts.update(original.accounts)
        self._catalog.vhost_limits.update(original.vhost_limits)
        self._catalog.vhost_metadata.update(original.vhost_metadata)
        for placement in original.vhosts.values():
            self._catalog.layout.put(placement)

    async def _change(self, command: CatalogCommand, action: str) -> bool:
        self.check_administrator()
        return self._catalog.execute(0, command)
