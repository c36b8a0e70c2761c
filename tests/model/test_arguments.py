import re
from pathlib import Path

import pytest

from leveret.model.arguments import EXCHANGE_ARGUMENTS, QUEUE_ARGUMENTS, parse_arguments, queue_settings
from leveret.model.errors import BrokerError
from leveret.model.fields import typed_table


def settings(values):
    return queue_settings(parse_arguments(QUEUE_ARGUMENTS, typed_table(values)))


@pytest.mark.parametrize("name", QUEUE_ARGUMENTS)
def test_known_argument_with_a_bad_value_is_refused_by_name(name):
    for value in (1.5, [], "?" * 300):
        with pytest.raises(BrokerError, match=name):
            settings({name: value})


def test_arguments_that_mean_nothing_here_change_nothing():
    assert settings({"x-queue-mode": "lazy", "x-quorum-initial-group-size": 3, "mine": []}) == settings({})


@pytest.mark.parametrize(("page", "known"), [("queues", QUEUE_ARGUMENTS), ("routing", EXCHANGE_ARGUMENTS)])
def test_every_argument_has_a_row_in_the_manual(page, known):
    text = (Path(__file__).parents[2] / "docs" / f"{page}.md").read_text()
    assert known.keys() <= set(re.findall(r"^\| `([a-z-]+)`", text, re.MULTILINE))
