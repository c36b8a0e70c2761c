"""Where every front end begins: log in, then connect to a virtual host."""

from functools import partial

from leveret.broker.access import Access
from leveret.broker.admin import Admin
from leveret.broker.blocking import PublisherBlocking
from leveret.broker.catalog_propagation import CatalogPropagation
from leveret.broker.clients import ONE_REQUEST, Clients
from leveret.broker.connection import ClientInfo, Connection
from leveret.broker.definitions import serve_exports, serve_imports
from leveret.broker.limits import serve_limits
from leveret.broker.login import Logins, User
from leveret.broker.operator import Operator
from leveret.broker.password_reset import PasswordResetHandler
from leveret.broker.proxies import Proxies
from leveret.broker.quotas import Quotas
from leveret.broker.readiness import get_unready_reason
from leveret.broker.relay import Relay
from leveret.broker.rescue import Rescue
from leveret.broker.sent import Sent
from leveret.broker.status import ClusterStatus, StatusReporter
from leveret.broker.vitals import Vitals
from leveret.machine.catalog import CATALOG_GROUP
from leveret.machine.catalog_commands import Account, Placement
from leveret.model.errors import BrokerError, Code
from leveret.node.node import Node


class Broker:
    def __init__(
        self, node: Node, max_message_size: int, max_connections: int, certificate_login: bool = False
    ) -> None:
        self.certificate_login = certificate_login
        self.max_message_size = max_message_size
        self.max_connections = max_connections
        self.node_name = node.name
        self.connections: dict[Connection, Placement] = {}
        self.node = node
        self.proxies = Proxies()  # Replaced before the listeners start, if trusted_proxies is set.
        self.relay = Relay(node, max_connections)
        serve_exports(node)
        serve_imports(node)
        serve_limits(node)
        self.clients = Clients(node, self.connections)
        self.vitals = Vitals(node, self.connections)
        self.blocking = PublisherBlocking(node, self.connections)
        self.rescue = Rescue(node)
        self._logins = Logins(node.account, node.refresh_catalog, self._get_admin_user)
        self._catalog_propagation = CatalogPropagation(node)
        self._password_reset = PasswordResetHandler(node, self._catalog_propagation)
        self._quotas = Quotas(node)
        self._sent = Sent(node)
        self._reviewed: dict[str, Account | None] = {}  # As they were when their consumers were last checked.
        self._status = StatusReporter(node)
        self._catalog_index = 0
        node.on_survey = self._follow_node

    @property
    def ready(self) -> bool:
        return not get_unready_reason(self.node)

    async def login(self, user: str, password: str, remote_host: str) -> User:
        """Works without a majority too, from this node's copy of the users."""
        await self.node.founded_catalog()
        return await self._logins.login(user, password, remote_host)

    async def login_certified(self, name: str, remote_host: str) -> User:
        """`name` is the common name in the client's verified certificate."""
        if not self.certificate_login:
            raise BrokerError(
                Code.LOGIN_REFUSED, "give a user name and password: tls_certificate_login is off"
            )
        await self.node.founded_catalog()
        return await self._logins.login_certified(name, remote_host)

    def is_loopback_only(self, account: Account) -> bool:
        return self._logins.is_loopback_only(account.name)

    def check_login_host(self, name: str, remote_host: str) -> None:
        """For credentials that `login` does not see, such as a console token."""
        self._logins.check_host(name, remote_host)

    def _get_admin_user(self) -> str:
        """This node's `admin_user`, or else the one with which the cluster was bootstrapped."""
        if not self.node.first_user.loopback_only:
            return self.node.first_user.name
        founding = self.node.peers.state.founding
        return founding.user if founding and not founding.loopback_only else ""

    async def connect(self, user: User, vhost: str, client: ClientInfo, lasting: bool = True) -> Connection:
        """One that is not `lasting` serves a single request, and takes no place under a limit."""
        node = self.node
        try:
            placement = self._admit(user.name, vhost)
        except BrokerError:
            await node.refresh_catalog()
            placement = self._admit(user.name, vhost)
        group = await node.serving(placement.group, f"virtual host {vhost!r}")
        self._admit(user.name, vhost)  # The right may have ended during the wait.
        if len(self.connections) >= self.max_connections:
            raise BrokerError(
                Code.LIMIT, f"{node.name} has {self.max_connections} connections (max_connections)"
            )
        connection = Connection(
            group, Access(user.name, vhost, node.account), client, self.max_message_size, self._forget
        )
        connection.set_blocked(self.blocking.get_reason([placement.group]))
        connection.last_sent = partial(self._sent.last_tag, connection)
        self.connections[connection] = placement
        self._sent.add(connection)
        try:
            await self._take_place(connection, lasting and client.protocol != ONE_REQUEST)
        except BaseException:
            connection.abort()
            raise
        return connection

    async def _take_place(self, connection: Connection, lasting: bool) -> None:
        if not lasting:
            self._quotas.check_request(connection)
            return
        self._quotas.add(connection)
        connection.check_channels = partial(self._quotas.check_channel, connection)
        if checking := self._quotas.check_connection(connection):
            await checking
        if connection.error:  # It was shut before its front end could listen.
            raise connection.error

    def _forget(self, connection: Connection) -> None:
        del self.connections[connection]
        self._quotas.discard(connection)
        self._sent.discard(connection)

    async def status(self) -> ClusterStatus:
        return await self._status.report()

    def admin(self, user: User) -> Admin:
        return Admin(self.node, user.name, self.certificate_login, self._catalog_propagation)

    async def close(self) -> None:
        for connection in list(self.connections):
            connection.shut(BrokerError(Code.UNAVAILABLE, f"{self.node_name} is stopping"))
        await self.node.settle()

    def _admit(self, user: str, vhost: str) -> Placement:
        catalog = self.node.catalog
        if catalog is None:
            raise BrokerError(
                Code.UNAVAILABLE, f"the cluster is unavailable: {self.node.problem(CATALOG_GROUP)}"
            )
        account = catalog.accounts.get(user)
        if account is None or vhost not in account.permissions:
            # Only a user who may list all virtual hosts learns whether this one exists.
            if Operator(self.node, user).has("monitoring"):
                catalog.vhost(vhost)
            raise BrokerError(Code.FORBIDDEN, f"user {user!r} has no access to virtual host {vhost!r}")
        return catalog.vhost(vhost)

    def _follow_node(self) -> None:
        node = self.node
        self.blocking.apply_alarms()
        self._password_reset.poll_request_file()
        catalog = node.groups.running.get(CATALOG_GROUP)
        if catalog and catalog.replica.applied_index != self._catalog_index:
            self._catalog_index = catalog.replica.applied_index
            self._shut_out()

    def _shut_out(self) -> None:
        """Close the connections of users who have lost their virtual host, or a queue that they consume."""
        before, self._reviewed = self._reviewed, {}
        for connection, placement in list(self.connections.items()):
            user = connection.line.access.user
            account = self._reviewed[user] = self.node.account(user)
            try:
                self._admit(user, placement.name)
                if account is not before.get(user):
                    connection.check_consumers()
            except BrokerError as error:
                connection.shut(error)
