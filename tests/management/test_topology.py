import pytest

from tests.management.api import path

ODD = "a/b %2F?#{x}+ <i>订单</i>"


def test_declaring_and_deleting_answer_with_rabbitmqs_statuses(api, vhost):
    for url, body, other in (
        (path("queues", vhost, ODD), {"durable": "true"}, {"durable": False}),
        (path("exchanges", vhost, ODD), {"type": "topic", "arguments": []}, {"type": "fanout"}),
    ):
        assert api.status("GET", url) == 404
        assert [api.status("PUT", url, one) for one in (body, body, other)] == [201, 204, 400]
        assert api.get(url).items() >= {"name": ODD, "vhost": vhost, "durable": True}.items()
        assert [api.status("DELETE", url) for _ in range(2)] == [204, 404]
    assert api.status("PUT", f"exchanges/{vhost}/amq.mine", {}) == 401
    assert api.status("GET", "queues/nowhere") == 404


def test_a_binding_is_found_and_removed_by_its_properties_key(api, vhost):
    api.put(f"queues/{vhost}/q")
    between = f"bindings/{vhost}/e/amq.topic/q/q"
    given = [("", {}), ("~", {}), (ODD, {}), (ODD, {"n": 1}), (ODD, {"n": 2})]
    places = [
        api.send("POST", between, {"routing_key": key, "arguments": table, "destination_type": "q"}).headers[
            "Location"
        ]
        for key, table in given
    ]
    assert len(api.get(f"queues/{vhost}/q/bindings")) == len(given) + 1
    for place, (key, table) in zip(places, given, strict=True):
        binding = api.get(f"bindings/{vhost}/e/amq.topic/q/{place}")
        assert (binding["routing_key"], binding["arguments"]) == (key, table)
        api.ok("DELETE", f"{between}/{path(binding['properties_key'])}")
    assert [one["source"] for one in api.get(f"bindings/{vhost}")] == [""]


def test_a_list_is_filtered_sorted_and_paged(api, vhost):
    api.ok("POST", f"definitions/{vhost}", {"queues": [{"name": f"Q{n:03}"} for n in range(250)]})
    api.publish(vhost, "Q123", "one")

    def names(query):
        page = api.get(f"queues/{vhost}?columns=name&{query}")
        return [one["name"] for one in page["items"]], page["filtered_count"], page["page_count"]

    assert names("page=84&page_size=3") == (["Q249"], 250, 84)
    assert names("page=1&page_size=2&name=q12") == (["Q120", "Q121"], 10, 5)
    assert names("page=1&name=^q.49$&use_regex=true&sort_reverse=true") == (["Q249", "Q149", "Q049"], 3, 1)
    for key in ("messages", "message_bytes"):
        assert names(f"page=1&page_size=1&sort={key}&sort_reverse=true")[0] == ["Q123"]
    everything = api.get(f"queues/{vhost}?columns=name,message_stats.publish")
    assert (len(everything), everything[123]) == (250, {"name": "Q123", "message_stats": {"publish": 1}})
    for bad in ("page=9", "page=0", "page=x", "page=1&page_size=501", "name=(&use_regex=true"):
        assert api.status("GET", f"queues/{vhost}?{bad}") == 400


def test_a_policy_changes_live_queues_and_a_limit_bounds_them(api, vhost):
    api.put(f"queues/{vhost}/q")
    api.put(f"policies/{vhost}/p", pattern="^q", definition={"max-length": 5, "overflow": "reject-publish"})
    api.put(f"operator-policies/{vhost}/p", pattern=".", definition={"max-length": 1})
    assert api.publish(vhost, "q", "one")
    refusal = api.send("POST", f"exchanges/{vhost}//publish", {"routing_key": "q", "payload": "two"})
    assert refusal.status == 400 and "length limit" in refusal.body["reason"]
    assert [one["code"] for one in api.get(f"queues/{vhost}/q")["diagnosis"]] == ["full"]
    api.ok("DELETE", f"operator-policies/{vhost}/p")
    assert api.publish(vhost, "q", "two")
    assert api.get(f"policies/{vhost}/p")["definition"]["max-length"] == 5

    api.put(f"vhost-limits/{vhost}/max-queues", value=1)
    assert api.status("PUT", f"queues/{vhost}/another") == 400
    api.ok("DELETE", f"vhost-limits/{vhost}/max-queues")
    assert api.status("PUT", f"queues/{vhost}/another") == 201


def test_route_says_where_a_message_would_go_and_sends_none(api, vhost):
    for queue in ("eu", "urgent"):
        api.put(f"queues/{vhost}/{queue}")
    api.post(f"bindings/{vhost}/e/amq.topic/q/eu", routing_key="*.eu")
    api.post(f"bindings/{vhost}/e/amq.topic/e/amq.headers", routing_key="#")
    api.post(f"bindings/{vhost}/e/amq.headers/q/urgent", arguments={"level": 9})
    route = f"exchanges/{vhost}/amq.topic/route"
    assert api.post(route, routing_key="a.eu")["queues"] == ["eu"]
    assert api.post(route, routing_key="a.us", headers={"level": 9})["queues"] == ["urgent"]
    assert api.get(f"queues/{vhost}/eu")["messages"] == 0


BAD_BODIES = [
    b"{",
    b"[]",
    b"\xff\xfe",
    b'{"arguments": ' + b"[" * 5000,
    b'{"arguments": {"x": %s}}' % (b"[" * 100 + b"]" * 100),
    b'{"arguments": {"x": 100000000000000000000}}',
    b'{"arguments": {"\\ud800": 1}}',
    b'{"arguments": {"x-max-length": -1}}',
    b'{"durable": "perhaps"}',
]


@pytest.mark.parametrize("body", BAD_BODIES, ids=range(len(BAD_BODIES)))
def test_a_bad_body_is_refused_with_a_reason(api, body):
    answer = api.send("PUT", "queues/%2F/never-made", body)
    assert (answer.status, answer.body["error"]) == (400, "bad_request")
    assert api.status("GET", "queues/%2F/never-made") == 404


@pytest.mark.parametrize("condition", ["if_empty=true", "ifempty=1", "if-empty", "if-empty=true"])
def test_a_condition_however_it_is_written_never_deletes_a_message(api, vhost, condition):
    api.put(f"queues/{vhost}/q")
    api.publish(vhost, "q", "one")
    assert api.status("DELETE", f"queues/{vhost}/q?{condition}") == 400
    assert [one["payload"] for one in api.get(f"queues/{vhost}/q/messages")["items"]] == ["one"]
    assert api.status("DELETE", f"queues/{vhost}/q?if-empty=false") == 204
