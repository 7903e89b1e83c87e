"""The dashboard and the alert rules, against a real Prometheus."""

import contextlib
import json
import re
import subprocess
from pathlib import Path

import yaml

from harness.process import HOST, free_port, wait_until
from harness.prometheus import Prometheus, program

ROOT = Path(__file__).parents[2]
CONFIG = ROOT / "config/prometheus"
RULES = (CONFIG / "alerts.yml").read_text()
DASHBOARD = json.loads((ROOT / "dashboards/lakefeed.json").read_text())
VARIABLES = {"$job": "lakefeed", "$topic": ".+", "$__rate_interval": "5s", "$__range": "1h"}


def rules():
    return [rule for group in yaml.safe_load(RULES)["groups"] for rule in group["rules"]]


def dashboard_queries():
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    for variable in DASHBOARD["templating"]["list"]:
        if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            queries.append(f"count by ({match[2]}) ({match[1]}) unless on ({match[2]}) vector(0)")
    # A fallback would hide a query that finds nothing.
    queries = [query.removesuffix(" or vector(0)") for query in queries]
    return [re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query) for query in queries]


def test_rules_pass_promtool():
    for arguments in (["check", "config", "prometheus.yml"], ["test", "rules", "alerts.test.yml"]):
        subprocess.run([program("promtool"), *arguments], cwd=CONFIG, check=True)


def test_each_alert_has_a_case_and_a_runbook_entry():
    alerts = {rule["alert"]: rule for rule in rules() if "alert" in rule}
    assert re.findall(r"^## (Lakefeed\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == list(alerts)
    for name, rule in alerts.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
        assert name in (CONFIG / "alerts.test.yml").read_text()


def test_alerts_follow_a_member_through_trouble_and_every_query_finds_data(tmp_path, kafka, hdfs, pipeline):
    busy, idle, broken = (kafka.create_topic(name, 2) for name in ("busy", "idle", "broken"))
    for topic in (busy, idle):
        pipeline.stream(topic, "records")
    pipeline.stream(broken, "debezium", meta=False)
    # Nothing listens on this port.
    pipeline.settings["hive"] = {"metastore": f"thrift://{HOST}:{free_port()}"}
    pipeline.settings["lake"]["hdfs"] = {"timeout": "3s"}
    rows = [b'{"id": %d}' % n for n in range(10)]
    kafka.produce(idle, rows)
    member = pipeline.start()
    member.wait_ready()

    # The shipped rules, with each minute cut to a second.
    with contextlib.closing(Prometheus(tmp_path, member.port, re.sub(r"\b(\d+)m\b", r"\1s", RULES))) as prometheus:
        prometheus.wait_ready()

        def await_alert(name, labels="", firing=True):
            query = f'ALERTS{{alertstate="firing", alertname="{name}", {labels}}}'
            wait_until(lambda: bool(prometheus.now(query)) == firing, f"{query} to be {firing}", 120)

        kafka.produce(busy, [*rows, b"{not JSON"])
        kafka.produce(broken, [b'{"op": "d", "before": {"id": 1}, "source": {"table": "gone", "ts_ms": 1}}'])
        await_alert("LakefeedDeadLetters", f'topic="{busy}"')
        await_alert("LakefeedTopicPaused", f'topic="{broken}"')
        assert not prometheus.ever(f'ALERTS{{alertname="LakefeedCommitsStalled", topic="{busy}"}}')

        hdfs.namenode.kill()
        try:
            kafka.produce(busy, rows)
            await_alert("LakefeedCommitsStalled", f'topic="{busy}"')
            await_alert("LakefeedWaiting", 'cause="lake"')
        finally:
            hdfs.namenode.start()
            hdfs.wait_ready()
        await_alert("LakefeedCommitsStalled", f'topic="{busy}"', firing=False)
        await_alert("LakefeedCatalogBehind")
        assert member.metric("lakefeed_rows_total", topic=busy) == 20

        member.kill()
        await_alert("LakefeedDown")
        assert prometheus.ever(f'lakefeed_last_commit_age_seconds{{topic="{idle}"}} > 16')
        assert not prometheus.ever(f'ALERTS{{topic="{idle}"}}')

        selectors = {
            found for rule in rules() for found in re.findall(r"[\w:]*lakefeed_[\w:]+(?:{.*?})?", rule["expr"])
        }
        for query in [*dashboard_queries(), *selectors]:
            values = [value for series in prometheus.ever(query) for _, value in series["values"]]
            assert set(values) - {"NaN"}, query
