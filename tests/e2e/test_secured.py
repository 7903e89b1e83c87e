"""Kerberos, TLS and SCRAM on real servers, and what must never leave the settings."""

import base64
import contextlib
import json
import os
import ssl
import stat
import time
from pathlib import Path

import pytest

from e2e.conftest import serve
from harness.kerberos import Kdc
from harness.lakefeed import Pipeline, lakefeed
from harness.process import HOST, unique, wait_until
from harness.registry import Registry
from harness.relay import Relay
from harness.secured import Authority, SecuredHdfs, SecuredKafka, SecuredMetastore, rows_of

KAFKA_PASSWORD, REGISTRY_PASSWORD = "kafka-hunter2", "registry-hunter2"
REGISTRY_LOGIN = base64.b64encode(f"reader:{REGISTRY_PASSWORD}".encode()).decode()
SCHEMA = {"type": "record", "name": "Row", "fields": [{"name": "id", "type": "long"}]}


@pytest.fixture(scope="module")
def kdc(tmp_path_factory):
    kdc = Kdc(tmp_path_factory.mktemp("kdc"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in kdc.environment.items():
            patch.setenv(name, value)
        yield from serve(kdc)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def broker(tmp_path_factory, authority, kdc):
    for broker in serve(SecuredKafka(tmp_path_factory.mktemp("secured_kafka"), authority, kdc)):
        broker.add_user("lakefeed", KAFKA_PASSWORD)
        yield broker


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, kdc):
    for cluster in serve(SecuredHdfs(tmp_path_factory.mktemp("secured_hdfs"), kdc)):
        cluster.shell("-chmod", "1777", "/")
        yield cluster


@pytest.fixture
def registry(authority):
    with contextlib.closing(Registry(authority.server_context(), f"Basic {REGISTRY_LOGIN}")) as registry:
        yield registry


@pytest.fixture
def topic(broker):
    return broker.create_topic()


@pytest.fixture
def send(broker, registry, topic):
    serialize = registry.serializer("rows-value", SCHEMA)
    return lambda ids: broker.produce(topic, (serialize({"id": id}) for id in ids))


@pytest.fixture
def pipeline(tmp_path, monkeypatch, authority, broker, registry, topic):
    """SCRAM over TLS, a registry with a private authority and a password, and a local lake."""
    (tmp_path / "password").write_text(f"{KAFKA_PASSWORD}\n")
    monkeypatch.setenv("REGISTRY_PASSWORD", REGISTRY_PASSWORD)
    with contextlib.closing(Pipeline(tmp_path, broker.sasl_tls, str(tmp_path / "lake"))) as pipeline:
        pipeline.settings["kafka"]["properties"] = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(authority.certificate),
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": "lakefeed",
            "sasl.password": f"${{file:{tmp_path}/password}}",
        }
        login = {"username": "reader", "password": "${REGISTRY_PASSWORD}"}
        pipeline.settings["registry"] = {"url": registry.url, "ca_file": str(authority.certificate), **login}
        pipeline.stream(topic, "records", table="rows")
        yield pipeline


def use_hdfs(pipeline, cluster, principal=None, keytab=None):
    path = f"/{unique('lake')}"
    login = {"principal": principal, "keytab": str(keytab)} if keytab else {}
    pipeline.settings["lake"] = {"url": f"hdfs://{path}", "hdfs": {"conf_dir": str(cluster.conf), **login}}
    return path


def use_kerberos_for_kafka(pipeline, authority, principal, keytab):
    pipeline.settings["kafka"]["properties"] = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(authority.certificate),
        "sasl.mechanism": "GSSAPI",
        "sasl.kerberos.principal": principal,
        "sasl.kerberos.keytab": str(keytab),
    }


def ids(files):
    return sorted(row["id"] for row in rows_of(files, "rows"))


def local_files(pipeline):
    root = Path(pipeline.settings["lake"]["url"])
    return {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*") if file.is_file()}


def complaint(member, word):
    """Waits until /readyz gives a reason that has the word."""
    return member.wait_until(lambda: word in (text := member.get("/readyz").text).lower() and text, word, 40)


def assert_no_secret(*texts):
    for text in texts:
        assert "hunter2" not in text and REGISTRY_LOGIN not in text


def test_rows_land_with_all_security_on_and_no_secret_shows(kdc, cluster, broker, topic, pipeline, send):
    path = use_hdfs(pipeline, cluster, *kdc.add(unique("feeder")))
    pipeline.settings["kafka"]["properties"]["debug"] = "all"
    send(range(50_000))
    broker.produce(topic, [b"not a record"])

    member = pipeline.start("--log-level", "debug")
    member.wait_until(lambda: member.metric("lakefeed_dead_letters_total") == 1, "the commit", 60)
    served = member.get("/metrics").text + member.get("/readyz").text
    assert member.stop() == 0
    said = [
        lakefeed(command, "-c", pipeline.file(), "--log-level", "debug") for command in ("check", "status", "audit")
    ]

    files = cluster.download(path)
    assert ids(files) == list(range(50_000))
    assert_no_secret(member.output(), served, *(done.stdout + done.stderr for done in said))
    assert_no_secret(*(data.decode("latin-1") for data in files.values()))
    modes = {line.split()[0] for line in cluster.shell("-ls", "-R", f"{path}/dead_letters").splitlines()}
    assert {mode for mode in modes if mode.startswith("-")} == {"-rw-------"}


def test_a_failed_block_is_abandoned_under_kerberos(kdc, cluster, pipeline, send):
    path = use_hdfs(pipeline, cluster, *kdc.add(unique("feeder")))
    member = pipeline.start()
    send(range(10))
    member.wait_until(lambda: member.metric("lakefeed_rows_total") == 10, "the first commit")

    with cluster.datanode.frozen():
        send(range(10, 20))
        assert complaint(member, "no answer from datanode")
        member.wait_until(lambda: cluster.reserved_blocks() == 0, "the block to be abandoned", 30)

    member.wait_until(lambda: member.metric("lakefeed_rows_total") == 20, "the second commit")
    assert member.stop() == 0
    assert ids(cluster.download(path)) == list(range(20))


@pytest.mark.long
def test_hdfs_takes_a_ticket_cache_and_says_when_there_is_none(monkeypatch, kdc, cluster, pipeline, send):
    path = use_hdfs(pipeline, cluster)
    send(range(3))
    member = pipeline.start()
    complaint(member, "kerberos")
    member.stop()

    monkeypatch.setenv("KRB5CCNAME", str(kdc.log_in(*kdc.add(unique("person")))))
    pipeline.run_until_end()

    assert ids(cluster.download(path)) == [0, 1, 2]


def test_client_certificates_open_kafka_and_the_registry(authority, broker, topic, pipeline):
    certificate, key = map(str, authority.issue("client"))
    context = authority.server_context()
    context.verify_mode = ssl.CERT_REQUIRED
    trust = {"security.protocol": "SSL", "ssl.ca.location": str(authority.certificate)}
    identity = {"ssl.certificate.location": certificate, "ssl.key.location": key}
    pipeline.settings["kafka"] = {"brokers": broker.mutual_tls, "properties": trust | identity}
    with contextlib.closing(Registry(context)) as registry:
        pipeline.settings["registry"] |= {"url": registry.url, "cert_file": certificate, "key_file": key}
        broker.produce(topic, [registry.serializer("rows-value", SCHEMA)({"id": 7})])

        pipeline.run_until_end()

    assert ids(local_files(pipeline)) == [7]


def test_a_broker_of_an_unknown_authority_is_refused(pipeline):
    del pipeline.settings["kafka"]["properties"]["ssl.ca.location"]

    complaint(pipeline.start(), "certificate")


@pytest.mark.parametrize("flaw", ["unknown authority", "another address"])
def test_a_registry_with_a_bad_certificate_is_told_nothing(authority, broker, topic, pipeline, flaw):
    context = authority.server_context("127.0.0.2") if flaw == "another address" else authority.server_context()
    if flaw == "unknown authority":
        del pipeline.settings["registry"]["ca_file"]
    with contextlib.closing(Registry(context)) as registry:
        pipeline.settings["registry"]["url"] = registry.url
        broker.produce(topic, [registry.serializer("rows-value", SCHEMA)({"id": 7})])

        complaint(pipeline.start(), "certificate")

        assert registry.requests == []
    assert [name for name in local_files(pipeline) if not name.startswith("_state")] == []


@pytest.mark.parametrize(("service", "word"), [("kafka", "authentication"), ("registry", "401")])
def test_a_wrong_password_is_reported_and_not_shown(pipeline, send, service, word):
    if service == "kafka":
        pipeline.settings["kafka"]["properties"]["sasl.password"] = "wrong-hunter2"
    else:
        pipeline.settings["registry"]["url"] = pipeline.settings["registry"]["url"].replace("//", "//me:wrong-hunter2@")
        del pipeline.settings["registry"]["username"], pipeline.settings["registry"]["password"]
    send([1])
    member = pipeline.start("--log-level", "debug")

    assert_no_secret(complaint(member, word), member.get("/metrics").text, member.output())
    assert [name for name in local_files(pipeline) if not name.startswith("_state")] == []


def test_spills_and_dead_letters_are_private_and_alone_hold_a_dropped_column(tmp_path, broker, topic, pipeline):
    spills = tmp_path / "spills"
    spills.mkdir()
    pipeline.settings["lake"] |= {"memory": "1MiB", "spill_dir": str(spills)}
    columns = {"ssn": {"drop": True}, "id": {"type": "long"}}
    pipeline.settings["stream"][0] |= {"columns": columns, "roll": {"age": "1h"}, "codec": "none"}
    rows = [{"id": id, "ssn": "078-05-1120", "text": os.urandom(500).hex()} for id in range(5000)]
    broker.produce(topic, (json.dumps(row).encode() for row in rows))
    member = pipeline.start("--log-level", "debug")
    member.wait_until(lambda: member.metric("lakefeed_messages_total") == len(rows), "the messages")

    descriptors = Path(f"/proc/{member.child.pid}/fd").iterdir()
    spilled = [file for file in descriptors if os.path.realpath(file).startswith(str(spills))]
    assert spilled and {stat.S_IMODE(file.stat().st_mode) & 0o077 for file in spilled} == {0}
    assert not any(b"078-05-1120" in file.read_bytes() for file in spilled)
    broker.produce(topic, [b'{"id": "wrong", "ssn": "078-05-1120"}'])
    member.wait_until(lambda: member.metric("lakefeed_rejected_messages_total"), "the rejection")
    assert member.stop() == 0

    files = local_files(pipeline)
    assert not any(b"078-05-1120" in data for data in files.values())
    (letter,) = [name for name in files if name.startswith("dead_letters/")]
    assert b"078-05-1120" in base64.b64decode(json.loads(files[letter])["value"])
    assert stat.S_IMODE((tmp_path / "lake" / letter).stat().st_mode) == 0o600
    assert "078-05-1120" not in member.output()
    assert list(spills.iterdir()) == []


@pytest.mark.long
def test_kafka_takes_kerberos(kdc, authority, pipeline, send):
    use_kerberos_for_kafka(pipeline, authority, *kdc.add(unique("feeder")))
    send(range(3))

    pipeline.run_until_end()

    assert ids(local_files(pipeline)) == [0, 1, 2]


@pytest.mark.long
def test_the_metastore_takes_kerberos(tmp_path, kdc, cluster, pipeline, send):
    principal, keytab = kdc.add(unique("feeder"))
    use_hdfs(pipeline, cluster, principal, keytab)
    send(range(3))
    (tmp_path / "metastore").mkdir()
    for metastore in serve(SecuredMetastore(tmp_path / "metastore", cluster)):
        pipeline.settings["hive"] = {"metastore": metastore.uri}
        refusal = lakefeed("check", "-c", pipeline.file(), code=69)
        assert "hive.service_principal" in refusal.stdout + refusal.stderr
        pipeline.settings["hive"]["service_principal"] = metastore.principal

        pipeline.run_until_end()

        calls = [line for line in metastore.process.output().splitlines() if f"ugi={principal}" in line]
        assert any("create_table" in call for call in calls) and any("add_partition" in call for call in calls)


@pytest.fixture
def relay(cluster):
    """Only a new connection to the NameNode needs a ticket."""
    with contextlib.closing(Relay(int(cluster.url.rsplit(":", 1)[1]))) as relay:
        yield relay


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_two_minute_tickets_outlive_renewal_and_a_kdc_outage(kdc, authority, cluster, relay, pipeline, send):
    """One member logs in to HDFS alone, and another to Kafka too."""
    principal, keytab = kdc.add(unique("brief"), life="2m", renewable="3m")
    paths, members, sent = [], [], 0
    pipeline.settings["stream"][0]["roll"] = {"age": "5s"}
    for name in ("hdfs", "both"):
        paths.append(use_hdfs(pipeline, cluster, principal, keytab))
        pipeline.settings["lake"]["url"] = f"hdfs://{HOST}:{relay.port}{paths[-1]}"
        pipeline.settings["name"] = unique(name)
        if name == "both":
            use_kerberos_for_kafka(pipeline, authority, principal, keytab)
        members.append(pipeline.start())

    def land_one(seconds):
        nonlocal sent
        send([sent])
        sent += 1
        wait_until(lambda: all(member.metric("lakefeed_rows_total") == sent for member in members), "commits", seconds)

    past_renewal = time.monotonic() + 220
    while time.monotonic() < past_renewal:
        land_one(30)
        relay.cut()
    logins = kdc.logins(principal)
    assert logins > 4
    assert not any("Kerberos" in member.output() or "GSSAPI" in member.output() for member in members)

    kdc.process.kill()
    try:
        time.sleep(140)
        relay.cut()
        complaint(members[0], "kerberos")
        assert not members[1].get("/readyz").ok
    finally:
        kdc.process.start()
    recovery = time.monotonic()
    # librdkafka logs in once a minute.
    land_one(120)
    waited = time.monotonic() - recovery
    print(f"commits resumed {waited:.1f} s after the KDC; {sent} commits, {logins} logins before")

    assert [member.stop() for member in members] == [0, 0]
    assert [ids(cluster.download(path)) for path in paths] == [list(range(sent))] * 2
