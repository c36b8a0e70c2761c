import re
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from leveret.management.metrics import MOST_QUEUES

ROOT = Path(__file__).parents[2]


def scrape(api):
    return [
        sample for family in text_string_to_metric_families(api.get("/metrics")) for sample in family.samples
    ]


def test_many_queues_give_a_bounded_number_of_series_with_the_deepest_among_them(api, vhost):
    deep = 'z "deep"\\'
    names = [deep, *(f"q{n}" for n in range(2 * MOST_QUEUES))]
    api.post(f"definitions/{vhost}", queues=[{"name": name} for name in names])
    api.publish(vhost, deep, "one")
    ready = {
        (sample.labels["vhost"], sample.labels["queue"]): sample.value
        for sample in scrape(api)
        if sample.name == "leveret_queue_messages" and sample.labels["state"] == "ready"
    }
    assert (len(ready), ready[vhost, deep]) == (MOST_QUEUES, 1)


def test_the_rules_the_dashboard_and_the_manual_name_only_metrics_that_exist(api, vhost):
    exported = set(re.findall(r"^# TYPE (\w+)", api.get("/metrics"), re.MULTILINE))
    for file in ("deploy/prometheus/alerts.yml", "deploy/grafana/leveret.json", "docs/monitoring.md"):
        named = set(re.findall(r"\b(?:leveret|process)_\w+", (ROOT / file).read_text()))
        assert named and named <= exported, file
