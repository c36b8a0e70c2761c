"""Line ends and NULs that clients write around their frames."""

import pytest

from tests.stomp.raw import frame


@pytest.mark.parametrize("padding", [b"\n", b"\r\n", b"\n\n"])
def test_line_ends_before_the_nul_are_ignored_outside_send(dial, queue, padding):
    link = dial()
    frames = [
        frame("CONNECT", accept_version="1.2", login="guest", passcode="guest"),
        frame("SEND", destination=queue, receipt="sent"),
        frame("SUBSCRIBE", destination=queue, id="s", receipt="subscribed"),
    ]
    link.write(*(data[:-1] + padding + b"\0" for data in frames))
    assert [link.read().command for _ in frames] == ["CONNECTED", "RECEIPT", "RECEIPT"]
    assert link.message().body == padding


def test_spare_nul_between_frames_is_ignored(link, queue):
    assert link.write(b"\0\n\0").send(queue, b"one").drain(queue) == [b"one"]


def test_unbounded_padding_is_refused(link):
    assert link.refusal(b"DISCONNECT\n\n" + b"\n" * 1000)["message"] == "DISCONNECT may not have a body"
