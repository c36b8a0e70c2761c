"""When a member stands for election, and whom it supports."""

import random

from leveret.consensus.context import Context
from leveret.consensus.messages import Message, Poll, PollReply, Vote, VoteRequest


class Election:
    def __init__(self, context: Context, rng: random.Random) -> None:
        self._context = context
        self._rng = rng
        self.resigned = False
        self.is_suspended = False  # The log may lack entries that this member acknowledged.
        self._support: set[str] | None = None  # Who has granted the poll that is open.
        self._votes: set[str] | None = None  # Who has voted for this member in this term.
        self._loyal_until = 0.0  # Until then the leader is taken to be alive, and polls are refused.
        self._deadline = 0.0
        self.postpone()

    def postpone(self) -> None:
        tuning = self._context.tuning
        self._deadline = self._context.clock() + self._rng.uniform(tuning.election_min, tuning.election_max)

    def withdraw(self) -> None:
        self._support = self._votes = None

    def leader_heard(self) -> None:
        self.withdraw()
        self._stay_loyal()

    def leader_lost(self, leader: str) -> None:
        """The survivors stand in turn, so that they do not split the vote."""
        context = self._context
        self._loyal_until = 0.0
        survivors = [voter for voter in context.log.members.voters if voter != leader]
        if context.member in survivors:
            turn = survivors.index(context.member) * context.tuning.heartbeat / 2
            self._deadline = min(self._deadline, context.clock() + turn)

    def check_timeout(self) -> None:
        context = self._context
        alone = context.log.members.voters == (context.member,)
        if not alone and context.clock() < self._deadline:
            return
        if context.library.leader is not None:
            context.library.forget_leader()
            context.wake()
        if self._may_stand():
            self._poll_soon()
            self._support = set()
            self._ask_voters(Poll(context.ballot.term, context.log.last_term, context.log.last))
            self.poll_answered(context.member, PollReply(context.ballot.term, True))

    def polled(self, sender: str, poll: Poll) -> None:
        context, log = self._context, self._context.log
        theirs, ours = (poll.last_term, poll.last_index), (log.last_term, log.last)
        loyal = context.library.is_leader or context.clock() < self._loyal_until
        # A vote that is still on its way to the disk may yet win the election in progress.
        granted = theirs >= ours and not loyal and context.ballot.durable
        if granted and (theirs, context.member) > (ours, sender):
            self._support = None  # Of two that poll at once, one gives way.
        context.send(sender, PollReply(context.ballot.term, granted))

    def poll_answered(self, sender: str, reply: PollReply) -> None:
        if self._support is not None and reply.granted:
            self._support.add(sender)
            if self._context.log.members.is_majority(self._support):
                self.stand()

    def stand(self) -> None:
        def ask() -> None:
            self._poll_soon()
            self._ask_voters(request)

        if self._may_stand():
            self._support, self._votes = None, set()
            request = self._context.library.stand()
            self.postpone()
            self._context.ballot.once_durable(ask)

    def vote_requested(self, sender: str, request: VoteRequest) -> None:
        def vote() -> None:
            self._stay_loyal()
            context.send(sender, Vote(request.term))

        context = self._context
        if context.library.consider(sender, request):
            self.leader_heard()  # The candidate deserves the time to win.
            context.ballot.once_durable(vote)

    def vote_received(self, sender: str) -> None:
        # The library counts messages, not voters.
        votes = self._votes
        if votes is not None and sender not in votes and sender in self._context.log.members.voters:
            votes.add(sender)
            self._context.library.count_vote(sender)

    def _stay_loyal(self) -> None:
        tuning = self._context.tuning
        self.postpone()
        self._loyal_until = self._context.clock() + tuning.election_min - tuning.heartbeat

    def _poll_soon(self) -> None:
        """A poll disturbs nobody, so a failed poll or a split vote need not wait a whole timeout."""
        self._deadline = self._context.clock() + self._context.tuning.heartbeat * self._rng.uniform(1, 2)

    def _may_stand(self) -> bool:
        context = self._context
        return (
            not self.resigned
            and not self.is_suspended
            and context.member in context.log.members.voters
            and context.ballot.durable
            and not context.disk.stalled(context.tuning.disk_stall)
        )

    def _ask_voters(self, message: Message) -> None:
        for voter in self._context.log.members.voters:
            if voter != self._context.member:
                self._context.send(voter, message)
