"""The next safe step from the members that a group has towards those it should have."""

from collections.abc import Collection

from leveret.consensus.messages import Members


def next_step(
    current: Members,
    voters: Collection[str],
    learners: Collection[str],
    leader: str,
    reachable: set[str],
    caught_up: set[str],
) -> Members | str | None:
    """New members that differ in one member, or the voter to hand leadership to, or None to wait."""
    voting, learning = set(current.voters), set(current.learners)
    wanted = {*voters, *learners}

    if unwanted := learning - wanted:
        return _members(voting, learning - {min(unwanted)})
    if newcomers := wanted - voting - learning:
        return _members(voting, learning | {min(newcomers)})

    waiting = learning.intersection(voters)
    promotions = [_members(voting | {member}, learning - {member}) for member in sorted(waiting & caught_up)]
    if waiting and not promotions:
        return None  # A voter stays until its replacement is ready.
    surplus = sorted(voting.difference(voters, [leader]), key=lambda member: (member in reachable, member))
    removals = [_members(voting - {member}, learning | ({member} & wanted)) for member in surplus]
    successors = [] if leader in voters else sorted(voting.intersection(voters, caught_up))

    # The replaced voter goes first: it is often dead, and would count against a larger majority.
    shrinking: list[Members | str] = [*removals, *successors]
    steps = [*shrinking, *promotions] if len(voting) >= len(set(voters)) else [*promotions, *shrinking]
    return next((step for step in steps if isinstance(step, str) or step.is_majority(reachable)), None)


def _members(voters: set[str], learners: set[str]) -> Members:
    return Members(tuple(sorted(voters)), tuple(sorted(learners)))
