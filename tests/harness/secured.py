"""A private certificate authority, and HDFS and Kafka with their security turned on."""

import os
import ssl
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from harness import java
from harness.hdfs import Hdfs
from harness.hive import Metastore
from harness.kafka import Kafka
from harness.kerberos import Kdc
from harness.lake import Row, decode
from harness.process import HOST, free_port, wait_until

KERBEROS_WITH_PRIVACY = {"hadoop.security.authentication": "kerberos", "hadoop.rpc.protection": "privacy"}


class Authority:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.certificate, self._key = self._request("authority", "-addext", "keyUsage=keyCertSign")

    def issue(self, name: str, address: str = HOST) -> tuple[Path, Path]:
        """Returns a certificate and its key."""
        leaf = ("-addext", f"subjectAltName=IP:{address}", "-addext", "basicConstraints=CA:FALSE")
        return self._request(name, "-CA", self.certificate, "-CAkey", self._key, *leaf)

    def server_context(self, address: str = HOST) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.certificate)
        context.load_cert_chain(*self.issue("server", address))
        return context

    def _request(self, name: str, *args: str | Path) -> tuple[Path, Path]:
        certificate, key = self.directory / f"{name}.pem", self.directory / f"{name}.key"
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ("-keyout", key, "-out", certificate)
        subprocess.run([*command, "-subj", f"/CN={name}", *files, *args], check=True, capture_output=True)
        return certificate, key


class SecuredKafka(Kafka):
    """`mutual_tls` wants a client certificate, and `sasl_tls` SCRAM or Kerberos. `brokers` is open, for the tests."""

    def __init__(self, directory: Path, authority: Authority, kdc: Kdc) -> None:
        self.mutual_tls, self.sasl_tls = f"{HOST}:{free_port()}", f"{HOST}:{free_port()}"
        keystore = directory / "keystore.pem"
        keystore.write_text("".join(file.read_text() for file in authority.issue("broker")))
        principal, keytab = kdc.add(f"kafka/{HOST}")
        modules = {
            "scram-sha-512": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
            "gssapi": "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true "
            f'isInitiator=false keyTab="{keytab}" principal="{principal}";',
        }
        settings = {
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": authority.certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,GSSAPI",
            "sasl.kerberos.service.name": "kafka",
            **{f"listener.name.sasl_ssl.{name}.sasl.jaas.config": module for name, module in modules.items()},
            # Clients must prove themselves again and again.
            "connections.max.reauth.ms": 30_000,
        }
        listeners = [f"SSL://{self.mutual_tls}", f"SASL_SSL://{self.sasl_tls}"]
        super().__init__(directory, kdc.java_flags, listeners, settings)

    def add_user(self, name: str, password: str) -> None:
        credential = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        upsertion = UserScramCredentialUpsertion(name, credential, password.encode())
        self.admin.alter_user_scram_credentials([upsertion])[name].result()
        describe: Any = self.admin.describe_user_scram_credentials
        wait_until(lambda: not describe([name])[name].exception(), f"user {name}")


class SecuredHdfs(Hdfs):
    """Kerberos, with RPC and data both encrypted. It is read through Hadoop's own shell, not WebHDFS."""

    def __init__(self, directory: Path, kdc: Kdc) -> None:
        self.kdc = kdc
        principal, keytab = kdc.add(f"hdfs/{HOST}")
        self._tickets = kdc.log_in(principal, keytab)
        settings: dict[str, Any] = {
            **KERBEROS_WITH_PRIVACY,
            "hadoop.proxyuser.hive.hosts": HOST,
            "hadoop.proxyuser.hive.users": "*",
            "dfs.block.access.token.enable": "true",
            "dfs.encrypt.data.transfer": "true",
            "dfs.encrypt.data.transfer.cipher.suites": "AES/CTR/NoPadding",
            "ignore.secure.ports.for.testing": "true",
        }
        for node in ("namenode", "datanode"):
            settings |= {f"dfs.{node}.kerberos.principal": principal, f"dfs.{node}.keytab.file": keytab}
        super().__init__(directory, kdc.java_flags, settings)

    def shell(self, *args: str | Path) -> str:
        """`hdfs dfs`, as the superuser."""
        command = java.command("hdfs", "org.apache.hadoop.fs.FsShell", *args, flags=self.kdc.java_flags, conf=self.conf)
        environment = os.environ | {"KRB5CCNAME": str(self._tickets)}
        return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout

    def download(self, path: str) -> dict[str, bytes]:
        """Each file below a directory, by its relative path."""
        with tempfile.TemporaryDirectory() as directory:
            root = Path(directory) / "copy"
            self.shell("-get", path, root)
            return {str(file.relative_to(root)): file.read_bytes() for file in root.rglob("*") if file.is_file()}


class SecuredMetastore(Metastore):
    def __init__(self, directory: Path, hdfs: SecuredHdfs) -> None:
        self.principal, keytab = hdfs.kdc.add(f"hive/{HOST}")
        settings = {
            **KERBEROS_WITH_PRIVACY,
            "hive.metastore.sasl.enabled": "true",
            "hive.metastore.kerberos.principal": self.principal,
            "hive.metastore.kerberos.keytab.file": keytab,
        }
        super().__init__(directory, hdfs, flags=hdfs.kdc.java_flags, more=settings)


def rows_of(files: dict[str, bytes], table: str) -> Iterator[Row]:
    return (row for name, data in files.items() if name.startswith(f"{table}/") for row in decode(name, data))
