import pytest

from leveret.broker.proxies import Proxies

PROXIES = Proxies(["127.0.0.1", "10.0.0.0/24"])


@pytest.mark.parametrize(
    ("socket_host", "headers", "expected_host"),
    [
        ("127.0.0.5", {"Accept": "*/*"}, "127.0.0.5"),
        ("127.0.0.5", {"X-Forwarded-For": "192.0.2.1"}, "via-127.0.0.5"),
        ("::ffff:127.0.0.5", {"Via": ""}, "via-::ffff:127.0.0.5"),
        ("192.0.2.1", {"X-Forwarded-For": "127.0.0.1"}, "192.0.2.1"),
        ("via-127.0.0.1", {"X-Forwarded-For": "192.0.2.1:4711"}, "192.0.2.1"),
        ("via-127.0.0.1", {"X-Forwarded-Proto": "https"}, "via-127.0.0.1"),
        ("10.0.0.1", {"X-Forwarded-For": "192.0.2.7, 192.0.2.1, 10.0.0.2"}, "192.0.2.1"),
        ("10.0.0.1", {"X-Forwarded-For": "2001:db8::1"}, "2001:db8::1"),
        ("10.0.0.1", {"X-Forwarded-For": "::ffff:192.0.2.1"}, "192.0.2.1"),
        ("10.0.0.1", {"X-Forwarded-For": "192.0.2.1, unknown"}, "10.0.0.1"),
        ("10.0.0.1", {"Forwarded": 'for=192.0.2.7, proto=https;For="[2001:db8::1]:4711"'}, "2001:db8::1"),
        ("10.0.0.1", {"Forwarded": "for=192.0.2.7, proto=https"}, "10.0.0.1"),
        ("10.0.0.1", {"X-Forwarded-For": "192.0.2.1", "X-Real-IP": "192.0.2.1"}, "192.0.2.1"),
        ("10.0.0.1", {"X-Forwarded-For": "192.0.2.7", "X-Real-IP": "192.0.2.1"}, "10.0.0.1"),
        # The loopback of another machine is not this one's.
        ("10.0.0.1", {"X-Forwarded-For": "127.0.0.1"}, "10.0.0.1"),
        ("via-127.0.0.1", {"X-Forwarded-For": "127.0.0.1, 10.0.0.2"}, "10.0.0.2"),
    ],
)
def test_client_host_is_taken_from_trusted_proxies_only(socket_host, headers, expected_host):
    assert PROXIES.get_client_host(socket_host, headers.items()) == expected_host
