"""The console in Chromium, used as a person uses it."""

import json
import re
import shutil

import pika
import pytest
from playwright.sync_api import expect, sync_playwright

from leveret.client import Client
from tests.cluster import wait_until
from tests.management.api import Api, path

pytestmark = pytest.mark.interop
expect.set_options(timeout=60_000)

VHOST, USER, EXCHANGE, QUEUE, DEAD = (
    f"<img src=x onerror=alert(1)>/{word} %2F?#&+" for word in ("商店", "用户", "交换", "订单", "死信")
)
BODY = '{"note": "</pre><script>alert(1)</script> 你好", "id": 12345678901234567890}'
PAGES = "overview queues exchanges routing connections cluster vhosts users policies definitions"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


class Console:
    def __init__(self, page):
        self.page = page
        self.dialog = page.get_by_role("dialog")
        self.main = page.get_by_role("main")

    def log_in(self, port, user="guest", password="guest"):
        self.url = f"http://127.0.0.1:{port}/"
        self.page.goto(self.url)
        self.page.get_by_label("User").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")
        expect(self.page.get_by_role("heading", name="Overview")).to_be_visible()

    def go(self, section):
        self.page.locator("aside").get_by_role("link", name=section, exact=True).click()
        expect(self.main.get_by_role("heading", name=section, level=1)).to_be_visible()

    def follow(self, section, name):
        self.go(section)
        self.main.get_by_role("link", name=name, exact=True).click()
        expect(self.main.get_by_role("heading", level=1)).to_have_text(name)

    def press(self, name, within=None):
        (within or self.main).get_by_role("button", name=name, exact=True).click()

    def row(self, text):
        return self.main.get_by_role("row").filter(has_text=text)

    def submit(self, action, fields=(), pairs=()):
        for label, value in dict(fields).items():
            control = self.dialog.get_by_label(label, exact=True)
            is_choice = control.evaluate("control => control.tagName") == "SELECT"
            control.select_option(value) if is_choice else control.fill(value)
        for noun, name, value in pairs:
            self.press(f"Add {noun}", self.dialog)
            self.dialog.get_by_label(f"{noun} name").last.fill(name)
            self.dialog.get_by_label(f"{noun} value").last.fill(value)
        self.press(action, self.dialog)
        expect(self.dialog).to_have_count(0)


@pytest.fixture
def console(browser):
    """A script's error, a breach of the security policy or an alert fails the test."""
    page, faults = browser.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    ignored_texts = ("Failed to load resource", "[DOM] Password forms should have")
    page.on("console", lambda line: line.text.startswith(ignored_texts) or faults.append(line.text))
    yield Console(page)
    page.context.close()
    assert not faults


def test_set_up_in_the_browser_use_from_amqp_and_redrive_a_dead_letter(console, single):
    node, page = single.nodes[0], console.page
    console.log_in(node.ports["http"])
    console.go("Virtual hosts")
    console.press("New virtual host")
    console.submit("Create virtual host", {"Name": VHOST})
    console.go("Users")
    console.press("New user")
    console.submit("Create user", {"Name": USER, "Password": "密码 :)"})
    console.press("Grant", console.row(USER))
    console.submit("Save permissions", {"Virtual host": VHOST})
    console.press("Narrow topics", console.row(USER))
    console.submit("Save topic permissions", {"Virtual host": VHOST, "Exchange": EXCHANGE, "Write": "^订单"})
    console.press("Limits", console.row(USER))
    console.submit("Save limits", {"The most connections": "5"})
    expect(console.row(USER)).to_contain_text("≤ 5 connections")
    page.get_by_label("Virtual host shown").select_option(VHOST)
    console.go("Exchanges")
    console.press("New exchange")
    console.submit("Create exchange", {"Name": EXCHANGE, "Type": "topic"})
    console.go("Queues")
    console.press("New queue")
    console.submit("Create queue", {"Name": DEAD})
    page.keyboard.press("n")
    dead_letters = [
        ("argument", "x-dead-letter-exchange", ""),
        ("argument", "x-dead-letter-routing-key", DEAD),
    ]
    console.submit("Create queue", {"Name": QUEUE}, dead_letters)
    console.follow("Queues", QUEUE)
    console.press("New binding")
    console.submit("Bind", {"From exchange": EXCHANGE, "Routing key": "订单.*"})

    console.go("Routing")
    expect(console.main).to_contain_text("No queue would get this message")
    page.get_by_label("Routing key").fill("订单.eu")
    expect(console.main).to_contain_text(f"1 queue would get it: {QUEUE}")
    expect(page.locator(".box.lit")).to_have_count(2)

    login = pika.PlainCredentials(USER, "密码 :)")
    with pika.BlockingConnection(
        pika.ConnectionParameters("127.0.0.1", node.ports["amqp"], VHOST, login)
    ) as link:
        channel = link.channel()
        channel.basic_publish(EXCHANGE, "订单.eu", BODY, pika.BasicProperties(headers={"<b>": "<i>头</i>"}))
        deliveries = channel.consume(QUEUE)
        channel.basic_reject(next(deliveries)[0].delivery_tag, requeue=False)

        console.go("Overview")
        page.get_by_role("region", name="Needs attention").get_by_text(DEAD).click()
        console.main.get_by_role("link", name="Look at them").click()
        console.main.get_by_role("button", name="#0").click()
        message = console.main.get_by_role("article")
        expect(message).to_contain_text(f"Dead-lettered from {QUEUE} because a consumer rejected it")
        expect(message).to_contain_text("<i>头</i>")
        assert message.locator("pre").first.text_content() == json.dumps(
            json.loads(BODY), indent=2, ensure_ascii=False
        )
        page.get_by_label("Choose message 0").check()
        console.press("Redrive")
        console.submit("Redrive")
        assert next(deliveries)[2].decode() == BODY
        expect(console.main).to_contain_text("No messages here")

        console.follow("Queues", QUEUE)
        expect(page.get_by_role("region", name="Consumers")).to_contain_text(USER)
        addresses = [*PAGES.split(), path("exchanges", VHOST, EXCHANGE), path("queues", VHOST, QUEUE)]
        page.set_viewport_size({"width": 360, "height": 740})
        for address in (*addresses, f"{addresses[-1]}?tab=messages"):
            shown = page.locator(".page").get_attribute("data-key")
            page.goto(f"{console.url}#/{address}")
            expect(page.locator(".page")).not_to_have_attribute("data-key", shown)
            expect(console.main.get_by_role("heading", level=1)).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
            assert console.main.locator("img, script").count() == 0, address


def test_a_queue_is_steered_from_its_page_and_nothing_goes_unconfirmed(console, api, vhost):
    url = f"queues/{vhost}/steered"
    api.put(url)
    console.log_in(api.port)
    console.page.keyboard.type("gq")
    console.main.get_by_role("link", name="steered").click()
    console.press("Publish")
    console.dialog.get_by_label("The body is Base64").check()
    console.submit("Publish", {"Body": "AAH/"})
    console.press("Change arguments")
    console.submit("Save", pairs=[("argument", "x-max-length", "7")])
    console.press("Pause")
    expect(console.main).to_contain_text("The queue is paused")
    assert api.get(url).items() >= {"paused": True, "arguments": {"x-max-length": 7}}.items()
    console.press("Resume deliveries")
    console.main.get_by_role("link", name="Messages").click()
    expect(console.main.get_by_role("article")).to_contain_text("00 01 ff")

    for action in ("Purge", "Delete"):
        console.press(action)
        console.page.keyboard.press("Escape")
    assert api.get(url).items() >= {"paused": False, "messages": 1}.items()
    console.press("Purge")
    console.submit("Purge")
    assert api.get(url)["messages"] == 0
    console.press("Delete")
    console.submit("Delete queue")
    assert api.status("GET", url) == 404


def test_policies_and_definitions_from_the_browser(console, api, vhost, tmp_path):
    console.log_in(api.port)
    console.page.get_by_label("Virtual host shown").select_option(vhost)
    console.go("Policies")
    console.press("New policy")
    console.submit("Save", {"Name": "cap", "Pattern": "."}, [("setting", "max-length", "3")])
    console.go("Definitions")
    with console.page.expect_download() as download:
        console.press("Download definitions")
    download.value.save_as(tmp_path / "saved.json")
    console.go("Policies")
    console.press("Delete", console.row("cap"))
    console.submit("Delete policy")

    console.go("Definitions")
    console.page.get_by_label("Definitions file").set_input_files(tmp_path / "saved.json")
    expect(console.main).to_contain_text("It would import")
    assert api.get(f"policies/{vhost}") == []
    console.press("Import it")
    console.submit("Import")
    assert api.get(f"policies/{vhost}/cap")["definition"] == {"max-length": 3}


def test_a_user_with_nothing_sees_empty_pages_and_is_logged_out_when_deleted(console, api):
    api.add_user("newcomer", "management")
    console.log_in(api.port, "newcomer", "secret")
    for section in ("Queues", "Exchanges", "Routing", "Connections", "Virtual hosts", "Policies"):
        console.go(section)
        expect(console.main.locator(".empty").first).to_be_visible()
    expect(console.page.get_by_role("link", name="Users")).to_have_count(0)
    api.ok("DELETE", "users/newcomer")
    expect(console.page.get_by_role("button", name="Log in")).to_be_visible()


def test_a_killed_node_goes_down_and_returns(console, make_cluster):
    cluster = make_cluster()
    Api(cluster.nodes[0].ports["http"]).put("queues/%2F/q")
    console.log_in(cluster.nodes[0].ports["http"])
    console.go("Cluster")
    state = console.page.get_by_role("region", name="node3").locator(".card-head .badge")
    expect(state).to_have_text("up")
    cluster.nodes[2].kill()
    expect(state).to_have_text("down")
    expect(console.main).to_contain_text("node3 is down")

    cluster.nodes[1].kill()
    console.follow("Queues", "q")
    expect(console.main).to_contain_text("What you see may be out of date")
    cluster.start()
    console.go("Cluster")
    expect(state).to_have_text("up")
    expect(console.main).not_to_contain_text(re.compile("out of date|down"))


def test_busiest_queues_are_those_with_traffic_and_then_the_deepest(console, api, vhost):
    for name in ("deep", "shallow", *(f"blank{n}" for n in range(7))):
        api.put(f"queues/{vhost}/{name}")
    api.put(f"queues/{vhost}/flowing", arguments={"x-max-length": 1})
    for name in ("deep", "deep", "deep", "shallow", "shallow"):
        api.publish(vhost, name, "body")
    wait_until(lambda: api.get(f"vhosts/{vhost}/history")["ready"][-2:] == [5, 5], "the rates to fall")
    console.log_in(api.port)
    console.page.get_by_label("Virtual host shown").select_option(vhost)
    names = console.page.get_by_role("region", name="Busiest queues").get_by_role("table").get_by_role("link")
    expect(names).to_have_count(6)
    expect(names.first).to_have_text("deep")
    expect(names.nth(1)).to_have_text("shallow")

    wait_until(lambda: api.publish(vhost, "flowing", "body") and names.first.text_content() == "flowing")
    expect(names.nth(1)).to_have_text("deep")
    assert len(set(names.all_text_contents())) == 6


def open_queue_page(console, vhost, name):
    console.page.goto(f"{console.url}#/{path('queues', vhost, name)}")
    expect(console.main.get_by_role("heading", level=1)).to_have_text(name)


def test_set_a_limit_fills_in_the_delivery_limit(console, api, vhost):
    url = f"queues/{vhost}/failing"
    api.put(url)

    def add_finding(route):  # The broker reports it only after 30 s without an ack.
        finding = {"code": "redelivering", "level": "warning", "text": "Messages are delivered again."}
        route.fulfill(json=route.fetch().json() | {"diagnosis": [finding]})

    console.page.route(
        f"**/api/{url}", lambda r: add_finding(r) if r.request.method == "GET" else r.fallback()
    )
    console.log_in(api.port)
    open_queue_page(console, vhost, "failing")
    console.press("Set a limit")
    assert [one.input_value() for one in console.dialog.get_by_label("argument name").all()] == [
        "x-delivery-limit"
    ]
    console.submit("Save")
    console.page.unroute_all(behavior="ignoreErrors")
    assert api.get(url)["arguments"] == {"x-delivery-limit": 5}


def test_remedies_lead_to_the_limit_or_the_messages(console, api, vhost, single):
    api.put(f"policies/{vhost}/cap", pattern="^capped$", definition={"max-length": 1})
    api.put(f"queues/{vhost}/capped")
    api.put(f"queues/{vhost}/limited", arguments={"x-max-length": 1})
    api.put(f"queues/{vhost}/ordered", arguments={"x-delayed-retry-min": 600_000})
    api.put(f"queues/{vhost}/parking", arguments={"x-delivery-limit": 0})
    with Client(single.url().replace("%2F", vhost)) as client:
        for name in ("capped", "limited", "ordered", "ordered", "parking"):
            client.publish(name, b"body", headers={"x-order-key": "a"})
        client.requeue(*client.pull("ordered", 2), *client.pull("parking"))
    console.log_in(api.port)

    open_queue_page(console, vhost, "capped")
    console.main.get_by_role("link", name="Change the policy").click()
    expect(console.row("^capped$").get_by_role("button", name="Change")).to_be_visible()
    open_queue_page(console, vhost, "limited")
    console.press("Change the limit")
    expect(console.dialog.get_by_label("argument name")).to_have_value("x-max-length")
    console.page.keyboard.press("Escape")
    for name, remedy, state in [
        ("ordered", "See what they wait for", "delayed"),
        ("parking", "Look at them", "parked"),
        ("ordered", "See when they are due", "delayed"),
    ]:
        open_queue_page(console, vhost, name)
        console.main.get_by_role("link", name=remedy).click()
        expect(console.main.get_by_role("article")).to_contain_text(state)
    open_queue_page(console, vhost, "parking")
    console.press("Redrive them")
    console.submit("Redrive")
    assert api.get(f"queues/{vhost}/parking")["messages_ready"] == 1


def test_destructive_dialogs_count_retained_messages(console, api, vhost):
    api.put(f"queues/{vhost}/events", arguments={"x-queue-type": "stream"})
    api.put(f"policies/{vhost}/week", pattern="^events$", definition={"max-age": "7D"})
    for _ in range(3):
        api.publish(vhost, "events", "body")
    console.log_in(api.port)
    console.page.get_by_label("Virtual host shown").select_option(vhost)

    def check_dialog():
        expect(console.dialog).to_contain_text("3 messages (3 retained)", timeout=15_000)
        console.page.keyboard.press("Escape")

    open_queue_page(console, vhost, "events")
    for action in ("Delete", "Change arguments"):
        console.press(action)
        check_dialog()
    console.go("Virtual hosts")
    console.press("Delete", console.row(vhost))
    check_dialog()
    console.go("Policies")
    console.press("Delete", console.row("week"))
    check_dialog()
    console.press("Change", console.row("week"))
    console.dialog.get_by_label("setting value").fill("1D")
    console.press("Save", console.dialog)
    expect(console.dialog).to_contain_text("3 messages (3 retained)")
    assert api.get(f"policies/{vhost}/week")["definition"] == {"max-age": "7D"}
    console.submit("Save")
    assert api.get(f"policies/{vhost}/week")["definition"] == {"max-age": "1D"}


def test_changing_only_the_tag_keeps_the_password(console, api):
    user = api.add_user("tag-change", "management")
    console.log_in(api.port)
    console.go("Users")
    console.press("Change", console.row("tag-change"))
    console.submit("Save", {"Tag": "monitoring"})
    assert user.get("whoami")["tags"] == ["monitoring"]
