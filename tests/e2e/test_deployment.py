"""What can be checked of docker-compose.yml and the Kubernetes manifest without a container engine."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from confluent_kafka.cimpl import NewTopic

from harness.kafka import Record
from harness.lakefeed import Member, lakefeed
from harness.process import HOST, free_port, wait_until

ROOT = Path(__file__).parents[2]
COMPOSE = ROOT / "config/compose"
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def samples(kind, count):
    command = ["bash", COMPOSE / "samples.sh", kind, str(count)]
    return subprocess.run(command, capture_output=True, check=True).stdout.splitlines()


def keyed(lines):
    return [Record(value, key, partition=0) for key, value in (line.split(b"\t") for line in lines)]


@pytest.fixture
def localize(monkeypatch, kafka, lake, registry):
    """Points the variables that a deployment sets at the tests' servers."""
    local = {
        "KAFKA_BROKERS": kafka.brokers,
        "REGISTRY_URL": registry.url,
        "LAKE_URL": lake.url,
        "METRICS_LISTEN": f"{HOST}:0",
    }
    return lambda names: [monkeypatch.setenv(name, local[name]) for name in names]


@pytest.fixture
def sample_topics(kafka):
    topics = ["shop.public.orders", "erp.products", "payments"]
    kafka.admin.create_topics([NewTopic(topic, 1) for topic in topics])
    wait_until(lambda: all(map(kafka.partitions, topics)), "the sample topics")
    yield
    for deletion in kafka.admin.delete_topics(topics).values():
        deletion.result()


def test_compose_publishes_on_loopback_only_and_mounts_what_exists():
    for name, service in SERVICES.items():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", [])), name
        assert all((ROOT / volume.split(":")[0]).exists() for volume in service.get("volumes", [])), name
        for file in re.findall(r"/samples/([\w.]+)", str(service.get("command"))):
            assert (COMPOSE / file).exists(), name


@pytest.mark.usefixtures("sample_topics")
def test_compose_settings_land_the_sample_data(kafka, lake, registry, localize):
    localize(SERVICES["lakefeed"]["environment"])
    kafka.produce("shop.public.orders", keyed(samples("orders", 100)))
    kafka.produce("erp.products", keyed(samples("products", 30)))
    payments = [json.loads(line) for line in samples("payments", 50)]
    serialize = registry.serializer("payments-value", json.loads((COMPOSE / "payment.avsc").read_text()))
    kafka.produce("payments", map(serialize, payments))

    lakefeed("run", "-c", COMPOSE / "lakefeed.toml", "--until-end")

    changes = [(row["id"], row["meta_op"], row["status"]) for row in lake.rows("shop_public_orders")]
    steps = [("insert", "placed"), ("update", "shipped")]
    assert sorted(changes) == [(id, *step) for id in range(1, 51) for step in steps]
    assert sorted(row["ID"] for row in lake.rows("products")) == sorted(n % 20 for n in range(1, 31))
    assert {row["order_id"]: row["cents"] for row in lake.rows("payments")} == {
        payment["order_id"]: payment["cents"] for payment in payments
    }
    assert not lake.files("dead_letters")


def test_kubernetes_settings_start_a_member_that_answers_its_probes(tmp_path, monkeypatch, kafka, lake, localize):
    config_map, deployment = yaml.safe_load_all((ROOT / "config/kubernetes.yml").read_text())
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    localize(variable["name"] for variable in container["env"])
    port = free_port()
    monkeypatch.setenv("METRICS_LISTEN", f"{HOST}:{port}")
    settings = tmp_path / "lakefeed.toml"
    settings.write_text(config_map["data"][settings.name])
    topic = kafka.create_topic("shop.public.kubernetes")
    kafka.produce(topic, keyed(samples("orders", 4)))

    assert container["args"][:3] == ["run", "-c", f"/etc/lakefeed/{settings.name}"]
    member = Member(settings, port, *container["args"][3:])
    try:
        member.wait_until(lambda: member.metric("lakefeed_messages_total", topic=topic) == 4, "the messages")
        assert all(member.get(container[probe]["httpGet"]["path"]).ok for probe in ("livenessProbe", "readinessProbe"))
        assert member.stop() == 0
    finally:
        member.kill()
        kafka.admin.delete_topics([topic])[topic].result()
    assert sum(row["meta_topic"] == topic for row in lake.rows("shop_public_orders")) == 4
