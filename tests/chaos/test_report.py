import pytest

from chaos.history import Confirmed, Failed, History, Message, Opened, Requested, Struck
from chaos.report import page, text
from chaos.report.summary import summarize


@pytest.fixture
def summary():
    events = [Opened("s", "c", "amqp", 1), Failed("s", "<script>")]
    for at in 100, 101, 102, 105, 106, 116:
        name = str(at)
        events += [
            Requested(name, "s", [Message(name, 0, ("q",))], at=at),
            Confirmed(name, [name], at=at + 0.25),
        ]
    events.append(Struck("kill-leader", "killed node1", True, ended=104, recovered=105.5, at=102.5))
    return summarize(History(events), "python -m chaos --seed 3")


def test_pause_is_the_longest_gap_in_confirms_around_the_fault(summary):
    assert list(text.pauses([summary]))[-1] == "| `kill-leader` | 1 | 3.0 | 3.0 | 1.5 | 1.5 |"
    assert {point.worst_ms for point in summary.timeline} == {None, 250}


def test_failure_names_its_check_and_its_replay(summary):
    *_, headline, replay = text.verdict(summary)
    assert "nothing-lost" in headline
    assert replay == "Replay: python -m chaos --seed 3"


def test_page_marks_the_fault_and_keeps_text_as_text(summary):
    html = page.render(summary)
    assert html.count('class="fault"') == 2
    assert "<script>" not in html and "&lt;script&gt;" in html


def test_run_that_never_started_still_gets_a_failing_page():
    assert "Failed: 0 faults" in page.render(summarize(History(), ""))
