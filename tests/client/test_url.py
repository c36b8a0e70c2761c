import pytest

from leveret.client.url import TlsFiles, Url


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("grpc://host", Url(("host:7672",), "guest", "guest", "/")),
        ("grpc://a:b@h:1,i:2/", Url(("h:1", "i:2"), "a", "b", "/")),
        ("grpc://a:b@h/%2F\r\n", Url(("h:7672",), "a", "b", "/")),
        (
            "grpc://a%40b:p%2F:@q@[::1]:1,[::2]/caf%C3%A9",
            Url(("[::1]:1", "[::2]:7672"), "a@b", "p/:@q", "café"),
        ),
    ],
)
def test_url(text, url):
    assert Url.parse(text) == url


@pytest.mark.parametrize(
    "text",
    ["amqp://a:secret@h", "grpc://a:secret@", "grpc://a:secret@h,", "grpc://a:secret", "grpc://a:secret/x@h"],
)
def test_bad_url_is_refused_without_showing_the_password(text):
    with pytest.raises(ValueError, match="URL") as refusal:
        Url.parse(text)
    assert "secret" not in str(refusal.value)


def test_password_is_not_in_the_repr():
    assert "secret" not in repr(Url.parse("grpc://a:secret@h"))


def test_tls_url_names_its_files_and_a_certificate_needs_no_user():
    assert Url.parse("grpcs://a").tls == TlsFiles()
    url = Url.parse("grpcs://a,b/shop?ca=/etc/c%20a.pem&cert=/x/ann+1@example.com.pem&key=k")
    assert (url.user, url.vhost, url.tls) == ("", "shop", ("/etc/c a.pem", "/x/ann+1@example.com.pem", "k"))
    assert Url.parse("grpcs://a:1?ca=ann@home.pem").nodes == ("a:1",)


@pytest.mark.parametrize(
    "text", ["grpc://a?ca=x", "grpcs://a?verify=no", "grpcs://a?ca=", "grpcs://a?cert=x"]
)
def test_tls_option_that_would_be_ignored_is_refused(text):
    with pytest.raises(ValueError, match="URL"):
        Url.parse(text)
