import io

import pytest
import typer

from leveret.cli.messages import _await_lines, _lines, publish
from leveret.model.errors import BrokerError, Code


class ConfirmedAfter:
    """The client's thread may confirm a line between any two looks at it."""

    failures = None

    def __init__(self, looks):
        self._looks = looks

    @property
    def done(self):
        self._looks -= 1
        return self._looks < 0


class Waiter:
    def wait(self, confirm):
        pass


@pytest.mark.parametrize("looks", range(4))
def test_every_line_is_read_whenever_its_confirm_comes(looks):
    confirms = (ConfirmedAfter(looks) for _ in range(10))
    _await_lines(Waiter(), confirms)
    assert list(confirms) == []


@pytest.mark.parametrize("given", [{"deduplication_id": "7"}, {"header": ["x-deduplication-id=7"]}])
def test_lines_cannot_share_a_deduplication_id(given):
    with pytest.raises(typer.BadParameter, match="drop every line but the first"):
        publish(key="q", lines=True, url="no address", **given)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_is_refused_before_any_line_is_sent(encoding):
    with pytest.raises(BrokerError, match="UTF-16"):
        next(_lines(io.BytesIO("\ufeffone\r\ntwo\r\n".encode(encoding))))


@pytest.mark.parametrize(("code", "doubtful"), [(Code.UNAVAILABLE, True), (Code.UNROUTABLE, False)])
def test_a_failure_says_when_the_line_may_still_arrive(code, doubtful):
    class Failing:
        def wait(self, confirm):
            raise BrokerError(code, "no")

    with pytest.raises(BrokerError, match="0 of 1 lines confirmed") as caught:
        _await_lines(Failing(), [ConfirmedAfter(9)])
    assert ("may still arrive" in str(caught.value)) == doubtful
