"""The names of the gRPC metadata that proto/ describes."""

AUTHORIZATION = "authorization"
VHOST = "leveret-vhost"
ACCEPTED = "leveret-accepted"
ERROR = "leveret-error"
RESPONSE = "leveret-response-bin"
UNTOUCHED = "leveret-untouched"
