"""Each MUST that STOMP 1.2 puts on a server, under the specification's own headings."""

import re

import pytest

from tests.stomp.raw import frame

LOGIN = {"host": "/", "login": "guest", "passcode": "guest"}


class TestFrames:
    def test_lines_end_in_lf_or_crlf_and_more_may_follow_a_frame(self, dial, queue):
        link = dial().write(b"CONNECT\r\naccept-version:1.2\r\nhost:/\r\n\r\n\0\r\n\n\r\n")
        assert link.read()["version"] == "1.2"
        link.write(b"SEND\r\ndestination:%b\r\na:1\nb:2\r\n\r\nx\r\n\0\n\n" % queue.encode())
        message = link.subscribe(queue).message()
        assert (message["a"], message["b"], message.body) == ("1", "2", b"x\r\n")

    def test_commands_and_header_names_are_case_sensitive(self, dial):
        assert "unknown command 'send'" in dial().connect().refusal(frame("send"))["message"]
        assert "'destination'" in dial().connect().refusal(frame("SEND", Destination="/topic/a"))["message"]


class TestValueEncoding:
    def test_escapes_are_decoded(self, link, client, name):
        link.write(b"SEND\ndestination:/queue/%b\nreceipt:1\nk\\c\\n:\\r\\n\\c\\\\n\n\n\0" % name.encode())
        link.next_receipt()
        assert client.pull(name)[0].headers == {"k:\n": "\r\n:\\n"}

    def test_escapes_are_encoded(self, link, client, name):
        client.declare_queue(name)
        client.publish(name, b"", headers={"k:\n": "\r\n:\\n"})
        assert b"\nk\\c\\n:\\r\\n\\c\\\\n\n" in link.subscribe(f"/queue/{name}").message().head

    @pytest.mark.parametrize("header", [b"a:\\t", b"a\\t:b", b"a:b\\", b"receipt:\\t"])
    def test_undefined_escape_is_fatal(self, link, header):
        error = link.refusal(b"SEND\ndestination:/topic/a\n%b\n\n\0" % header)
        assert "undefined escape" in error["message"]

    def test_connect_has_no_escapes(self, dial):
        error = dial().refusal(frame("CONNECT", accept_version="1.2", login="a\\tb\\c:d"))
        assert repr("a\\tb\\c:d") in error["message"]

    def test_headers_are_never_trimmed_or_padded(self, link, queue):
        link.call("SEND", {" a ": "  b ", "empty": ""}, destination=queue)
        head = link.subscribe(queue).message().head
        assert b"\n a :  b \n" in head and b"\nempty:\n" in head

    def test_utf8_is_supported(self, link, queue):
        message = (
            link.call("SEND", {"ключ": "野兎 🐇"}, "é".encode(), destination=queue).subscribe(queue).message()
        )
        assert (message["ключ"], message.body.decode()) == ("野兎 🐇", "é")


class TestBody:
    @pytest.mark.parametrize(
        "command", ["SUBSCRIBE", "UNSUBSCRIBE", "ACK", "NACK", "BEGIN", "COMMIT", "ABORT", "DISCONNECT"]
    )
    def test_only_send_may_have_one(self, link, command):
        assert link.refusal(frame(command, body=b"x"))["message"] == f"{command} may not have a body"

    def test_connected_and_receipt_have_none(self, link):
        assert link.connected.body == link.write(frame("DISCONNECT", receipt=1)).read().body == b""

    def test_content_length_is_read_past_nuls_and_is_sent_with_them(self, link, queue):
        body = b"\0\n\nSEND\n\n\0" + bytes(range(256))
        message = link.send(queue, body).subscribe(queue).message()
        assert (message.body, message["content-length"]) == (body, str(len(body)))

    def test_a_nul_must_follow_the_content(self, link):
        error = link.refusal(b"SEND\ndestination:/topic/a\ncontent-length:2\n\nabc\0")
        assert "no NUL follows the 2 bytes" in error["message"]

    def test_content_type_is_a_mime_type_or_absent(self, link, queue):
        link.send(queue, b"1", content_type="text/html;charset=utf-16").send(queue, b"2").subscribe(queue)
        assert [m.headers.get("content-type") for m in link.messages(2)] == ["text/html;charset=utf-16", None]
        assert link.refusal(frame("WHAT"))["content-type"] == "text/plain"


def test_first_of_repeated_headers_counts(link, queue):
    twice = b"destination:/a\nfoo:World\nfoo:Hello\nreceipt:1\nreceipt:2\ncontent-length:1\ncontent-length:9"
    assert link.write(b"SEND\ndestination:%b\n%b\n\nx\0" % (queue.encode(), twice)).next_receipt() == "1"
    message = link.subscribe(queue).message()
    assert (message["foo"], message.body) == ("World", b"x") and b"Hello" not in message.head


class TestConnecting:
    def test_clients_may_come_and_go_rapidly(self, dial, queue):
        for number in range(50):
            link = dial().write(
                frame("CONNECT", LOGIN), frame("SEND", body=b"%d" % number, destination=queue)
            )
            assert link.write(frame("DISCONNECT", receipt=1)).read().command == "CONNECTED"
            assert (link.next_receipt(), link.read()) == ("1", None)
        assert dial().connect().drain(queue) == [b"%d" % number for number in range(50)]

    @pytest.mark.parametrize("command", ["CONNECT", "STOMP"])
    @pytest.mark.parametrize(
        ("offered", "chosen"), [(None, "1.0"), ("1.0,1.1,2.0", "1.1"), ("1.2,1.0", "1.2"), ("1.0", "1.0")]
    )
    def test_connected_has_the_highest_common_version(self, dial, command, offered, chosen):
        answer = dial().write(frame(command, LOGIN, accept_version=offered)).read()
        assert (answer.command, answer["version"]) == ("CONNECTED", chosen)

    def test_no_common_version_is_an_error_that_lists_ours(self, dial):
        error = dial().refusal(frame("CONNECT", LOGIN, accept_version="2.0,2.1"))
        assert error["version"] == "1.0,1.1,1.2" and b"1.0,1.1,1.2" in error.body

    def test_server_header_starts_with_a_name(self, link):
        assert re.fullmatch(r"Leveret/[0-9.]+", link.connected["server"])


class TestHeartBeating:
    @pytest.mark.parametrize(
        ("asked", "agreed"), [(None, "0,0"), ("0,0", "0,0"), ("5000,0", "0,5000"), ("10,2500", "2500,1000")]
    )
    def test_header_has_two_numbers_and_a_missing_one_means_none(self, dial, asked, agreed):
        assert dial().connect(heart_beat=asked).connected["heart-beat"] == agreed

    @pytest.mark.parametrize("asked", ["1", "1,2,3", "-1,0", "a,b", ""])
    def test_anything_else_is_refused(self, dial, asked):
        assert "heart-beat" in dial().refusal(frame("CONNECT", LOGIN, heart_beat=asked))["message"]

    def test_idle_server_sends_line_ends_and_drops_only_a_client_that_broke_its_promise(self, dial, queue):
        unbound = dial().connect()
        silent, beating = (dial().connect(heart_beat="1000,1000") for _ in range(2))
        for _ in range(8):
            assert beating.write(b"\n").stream.read(1) == b"\n"
        # The broker's own clock measures the interval: it waits two before it hangs up.
        beats, _, error = silent.stream.read().removeprefix(b"\n").partition(b"ERROR")
        assert beats.count(b"\n") >= 2 and b"missed its heart-beats" in error
        beating.send(queue, b"1")
        assert unbound.drain(queue) == [b"1"]


class TestSend:
    def test_user_headers_pass_through(self, link, queue):
        headers = {f"h{n}": f"value {n}" for n in range(100)} | {"x-max-length": "5"}
        assert (
            link.call("SEND", headers, destination=queue).subscribe(queue).message().headers.items()
            >= headers.items()
        )

    @pytest.mark.parametrize("destination", [None, "/nowhere/a", "/exchange/missing/a", "/amq/queue/missing"])
    def test_failure_is_an_error_and_then_the_end(self, link, destination):
        assert link.refusal(frame("SEND", destination=destination, receipt="r"))["receipt-id"] == "r"


class TestSubscribe:
    @pytest.mark.parametrize("destination", [None, "/nowhere/a", "/exchange/missing/a", "/amq/queue/missing"])
    def test_failure_is_an_error_and_then_the_end(self, link, destination):
        assert (
            link.refusal(frame("SUBSCRIBE", destination=destination, id=1, receipt="r"))["receipt-id"] == "r"
        )

    def test_id_is_required_and_unique(self, dial, queue):
        assert "'id'" in dial().connect().refusal(frame("SUBSCRIBE", destination=queue))["message"]
        again = frame("SUBSCRIBE", destination="/topic/a", id="s")
        assert "already exists" in dial().connect().subscribe(queue).refusal(again)["message"]

    def test_ack_mode_is_one_of_three(self, link, queue):
        assert (
            "client-individual"
            in link.refusal(frame("SUBSCRIBE", destination=queue, id=1, ack="x"))["message"]
        )

    @pytest.mark.parametrize(
        ("mode", "left"), [(None, []), ("auto", []), ("client", [b"3"]), ("client-individual", [b"1", b"3"])]
    )
    def test_ack_is_cumulative_in_client_mode_only(self, link, dial, queue, mode, left):
        second = link.send(queue, b"1", b"2", b"3").subscribe(queue, ack=mode).messages(3)[1]
        if left:
            link.call("ACK", id=second["ack"])
        link.call("DISCONNECT")
        assert dial().connect().drain(queue) == left

    @pytest.mark.parametrize(("mode", "left"), [("client", [b"3"]), ("client-individual", [b"1", b"3"])])
    def test_nack_is_cumulative_in_client_mode_only(self, link, dial, queue, mode, left):
        second = link.send(queue, b"1", b"2", b"3").subscribe(queue, ack=mode).messages(3)[1]
        link.call("NACK", id=second["ack"], requeue="false").call("DISCONNECT")
        assert dial().connect().drain(queue) == left

    def test_cumulative_ack_stays_within_its_subscription(self, link, dial, queue):
        link.send(queue, b"kept").subscribe(queue, ack="client").message()
        other = link.send(queue + "2", b"acked").subscribe(queue + "2", id="2", ack="client").message()
        link.call("ACK", id=other["ack"]).call("DISCONNECT")
        assert dial().connect().drain(queue) == [b"kept"]


class TestUnsubscribe:
    def test_no_message_comes_after_it(self, link, queue):
        link.subscribe(queue).call("UNSUBSCRIBE", id="s").send(queue, b"1")
        assert link.subscribe(queue, id="later").message()["subscription"] == "later"

    @pytest.mark.parametrize(("id", "cause"), [(None, "'id'"), ("other", "no subscription 'other'")])
    def test_id_must_match_a_subscription(self, link, queue, id, cause):
        assert (
            cause in link.subscribe(queue).refusal(frame("UNSUBSCRIBE", id=id, destination=queue))["message"]
        )


@pytest.mark.parametrize("command", ["ACK", "NACK"])
@pytest.mark.parametrize(("id", "cause"), [(None, "'id'"), ("12345", "no message '12345'")])
def test_ack_and_nack_need_the_id_of_a_message(link, command, id, cause):
    assert cause in link.refusal(frame(command, id=id))["message"]


class TestTransactions:
    @pytest.mark.parametrize("command", ["BEGIN", "COMMIT", "ABORT"])
    def test_identifier_is_required(self, link, command):
        assert "'transaction'" in link.refusal(frame(command))["message"]

    def test_identifiers_differ(self, link):
        assert (
            "already begun"
            in link.call("BEGIN", transaction="t").refusal(frame("BEGIN", transaction="t"))["message"]
        )

    @pytest.mark.parametrize("command", ["COMMIT", "ABORT", "SEND", "ACK", "NACK"])
    def test_identifier_names_an_open_one(self, link, command):
        link.call("BEGIN", transaction="t").call("COMMIT", transaction="t")
        error = link.refusal(frame(command, transaction="t", destination="/topic/a", id="1"))
        assert "no open transaction 't'" in error["message"]

    @pytest.mark.parametrize(
        ("end", "left"), [("COMMIT", [b"out"]), ("ABORT", [b"in"]), ("DISCONNECT", [b"in"]), (None, [b"in"])]
    )
    def test_sends_and_acks_count_together_or_not_at_all(self, link, dial, queue, end, left):
        taken = link.send(queue, b"in").subscribe(queue, ack="client").message()
        link.call("BEGIN", transaction="t").write(
            frame("SEND", body=b"out", destination=queue, transaction="t")
        )
        link.call("ACK", id=taken["ack"], transaction="t")
        if end:
            link.call(end, transaction="t")
        link.close()
        other = dial().connect().subscribe(queue)
        assert [other.message().body, other.send(queue, b"end").message().body] == [*left, b"end"]


class TestServerFrames:
    @pytest.mark.parametrize("mode", ["auto", "client", "client-individual"])
    def test_message_has_destination_unique_id_subscription_and_ack(self, dial, name, mode):
        links = [dial().connect().subscribe(f"/topic/{name}", id="a:b", ack=mode) for _ in range(2)]
        links[0].send(f"/topic/{name}", b"1", b"2")
        messages = [message for link in links for message in link.messages(2)]
        assert {(m["destination"], m["subscription"]) for m in messages} == {(f"/topic/{name}", "a:b")}
        assert len({m["message-id"] for m in messages}) == 4
        assert {"ack" in m.headers for m in messages} == {mode != "auto"}

    def test_every_frame_may_ask_for_a_receipt_of_any_value(self, link, queue):
        def ask(command, **headers):
            receipt = f" {command}:\n\\é "
            assert link.write(frame(command, receipt=receipt, **headers)).next_receipt() == receipt

        ask("SEND", destination=queue)
        ask("SUBSCRIBE", destination=queue, id=1, ack="client")
        ask("NACK", id=link.message()["ack"])
        ask("ACK", id=link.message()["ack"])
        ask("UNSUBSCRIBE", id=1)
        for command in ("BEGIN", "ABORT", "BEGIN", "COMMIT", "DISCONNECT"):
            ask(command, transaction="t")

    def test_frames_before_a_hang_up_are_still_processed(self, link, dial, queue):
        link.write(*(frame("SEND", body=b"%d" % n, destination=queue) for n in range(100))).close()
        assert [m.body for m in dial().connect().subscribe(queue).messages(100)] == [
            b"%d" % n for n in range(100)
        ]

    def test_nothing_counts_after_an_error(self, link, dial, queue):
        before, after = (frame("SEND", body=body, destination=queue) for body in (b"before", b"after"))
        link.refusal(before, frame("COMMIT", transaction="none"), after)
        assert dial().connect().drain(queue) == [b"before"]
