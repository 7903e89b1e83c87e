"""An MIT Kerberos realm that touches nothing outside its directory."""

import os
import shutil
import subprocess
from pathlib import Path

from harness.process import HOST, Process, free_port, listening

REALM = "LAKEFEED.TEST"


class Kdc:
    def __init__(self, directory: Path) -> None:
        self.directory, self.port, self.conf = directory, free_port(), directory / "krb5.conf"
        # Five minutes of tolerance, the default, would outlast the short tickets.
        self.conf.write_text(f"""
[libdefaults]
default_realm = {REALM}
default_ccache_name = FILE:{directory}/tickets
clockskew = 15
renew_lifetime = 7d
dns_lookup_kdc = false
dns_lookup_realm = false
dns_canonicalize_hostname = false
rdns = false
qualify_shortname = ""
udp_preference_limit = 1

[realms]
{REALM} = {{
  kdc = {HOST}:{self.port}
  kdc_listen = {HOST}:{self.port}
  kdc_tcp_listen = {HOST}:{self.port}
  database_name = {directory}/principals
  key_stash_file = {directory}/stash
  max_renewable_life = 7d
}}

[logging]
kdc = STDERR
""")
        self.environment = {"KRB5_CONFIG": str(self.conf), "KRB5_KDC_PROFILE": str(self.conf), "KRB5RCACHETYPE": "none"}
        self.java_flags = [f"-Djava.security.krb5.conf={self.conf}"]
        self._run("kdb5_util", "create", "-s", "-P", "master")
        self.process = Process([_program("krb5kdc"), "-n"], directory / "kdc.log", env=os.environ | self.environment)

    def wait_ready(self) -> None:
        self.process.wait_until(lambda: listening(self.port), "the KDC")

    def close(self) -> None:
        self.process.kill()

    def add(self, name: str, life: str = "1d", renewable: str = "7d") -> tuple[str, Path]:
        """Returns the new principal and its keytab."""
        principal, keytab = f"{name}@{REALM}", self.directory / f"{name.replace('/', '_')}.keytab"
        self._run("kadmin.local", "addprinc", "-randkey", "-maxlife", life, "-maxrenewlife", renewable, principal)
        self._run("kadmin.local", "ktadd", "-k", keytab, principal)
        return principal, keytab

    def log_in(self, principal: str, keytab: Path) -> Path:
        """Returns a ticket cache."""
        cache = keytab.with_suffix(".tickets")
        self._run("kinit", "-c", cache, "-k", "-t", keytab, principal)
        return cache

    def logins(self, principal: str) -> int:
        lines = self.process.output().splitlines()
        return sum("AS_REQ" in line and "ISSUE" in line and f" {principal} for " in line for line in lines)

    def _run(self, name: str, *args: str | Path) -> None:
        subprocess.run(
            [_program(name), *args], env=os.environ | self.environment, check=True, stdout=subprocess.DEVNULL
        )


def _program(name: str) -> str:
    return shutil.which(name) or f"/usr/sbin/{name}"
