"""Recovery of a replica whose store may be an older copy, and so may lack votes and acknowledged entries.

The replica first takes no part in its group, and asks the others for their term and last entry. It needs
reports from every voter, or from a majority of voters that are not recovering themselves: either set
includes a member of each majority that it once belonged to. It then adopts the highest term, and spends
that term's vote, which it may have cast before. From then on it follows a leader, and votes only for a log
that is as up to date as the best one reported. Recovery ends when its own durable log is.
"""

from collections.abc import Collection

from leveret.consensus.context import Context
from leveret.consensus.messages import LogQuery, LogReport, Members, Message, Poll, VoteRequest

LogPosition = tuple[int, int]  # Term and index, which compare as in Raft's election restriction.


class RollbackRecovery:
    def __init__(self, context: Context, query_id: int) -> None:
        self._context = context
        self._query_id = query_id
        self._reports: dict[str, LogReport] = {}
        self._next_query_at = 0.0
        self.min_position: LogPosition | None = None  # None until enough members have reported.

    @property
    def highest_term(self) -> int:
        return max((report.term for report in self._reports.values()), default=0)

    def get_silent_voters(self) -> list[str]:
        reported = {self._context.member, *self._reports}
        return [voter for voter in self._get_newest_log()[1].voters if voter not in reported]

    def send_queries(self, connected: Collection[str]) -> None:
        context = self._context
        if context.clock() >= self._next_query_at:
            self._next_query_at = context.clock() + context.tuning.heartbeat
            for member in sorted({*self._get_newest_log()[1].voters, *connected} - {context.member}):
                context.send(member, LogQuery(context.ballot.term, self._query_id))

    def add_report(self, sender: str, report: LogReport) -> None:
        if report.query_id == self._query_id:
            self._reports[sender] = report

    def update_min_position(self, connected: Collection[str], all_nodes_connected: bool) -> None:
        position, members = self._get_newest_log()
        if members.voters == (self._context.member,):
            # The group may have gained voters since the copy was made, and only they can say so.
            is_sufficient = all_nodes_connected and all(member in self._reports for member in connected)
        else:
            intact = {sender for sender, report in self._reports.items() if not report.is_recovering}
            all_voters_reported = bool(members.voters) and not self.get_silent_voters()
            is_sufficient = all_voters_reported or members.is_majority(intact)
        if is_sufficient:
            # Each sufficient set of reports gives a safe bound. A later one is lower if a tail was discarded.
            self.min_position = min(position, self.min_position or position)

    def permits(self, message: Message) -> bool:
        if self.min_position is None:
            return False
        if isinstance(message, Poll | VoteRequest):
            return (message.last_term, message.last_index) >= self.min_position
        return True

    def is_complete(self) -> bool:
        log = self._context.log
        return (
            self.min_position is not None
            and self._context.ballot.durable
            and log.durable >= log.base
            and (log.term_at(log.durable), log.durable) >= self.min_position
        )

    def _get_newest_log(self) -> tuple[LogPosition, Members]:
        log = self._context.log
        logs = [((log.last_term, log.last), log.members)]
        logs += [((report.last_term, report.last_index), report.members) for report in self._reports.values()]
        # An empty log of a member that is not a founder names no voters.
        return max(logs, key=lambda item: (item[0], len(item[1].voters)))
