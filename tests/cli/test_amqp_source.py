import socket

import pytest

from leveret.cli.amqp_source import Source


@pytest.mark.parametrize("password", ["secret/more", "secret#more", "secret?more", "[secret]", "123/secret"])
def test_a_password_that_breaks_the_url_is_not_shown(password, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *_: pytest.fail("it dialled the user's name"))
    with pytest.raises(ValueError, match="percent-encoded") as refusal:
        Source(f"amqp://ann:{password}@127.0.0.1/shop")
    assert "secret" not in str(refusal.value)
