#!/usr/bin/env bash
# Publish and consume with grpcurl, which learns the API from the node. JSON has bodies in Base64.
#   examples/grpc/grpcurl.sh [HOST:PORT]
set -euo pipefail
address=${1:-127.0.0.1:7672}

call() {
    grpcurl -plaintext -H "authorization: Basic $(printf guest:guest | base64)" -d "$2" "$address" "leveret.v1.$1"
}

grpcurl -plaintext "$address" list
call Topology/DeclareQueue '{"name": "from-grpcurl"}'
call Messaging/Publish '{"messages": [{"routing_key": "from-grpcurl", "body": "b25l"},
                                      {"routing_key": "from-grpcurl", "body": "dHdv"}]}'

# The safe way: hold a message, then ack it.
pulled=$(call Messaging/Pull '{"queue": "from-grpcurl"}')
echo "$pulled"
session=$(sed -n 's/.*"session": "\(.*\)".*/\1/p' <<<"$pulled")
call Messaging/Settle '{"session": "'"$session"'", "settlements": [{"tags": [1]}]}'

# The short way: a stream that needs no acks.
call Messaging/Consume '{"subscribe": {"queue": "from-grpcurl", "auto_ack": true, "limit": 1}}'
