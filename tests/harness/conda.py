"""Programs that only conda-forge has. Tests that need one have the marker `conda`."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

from harness.process import cache


def program(package: str, version: str, name: str) -> Path:
    """A program of a package, which is installed into the cache unless it is there."""
    home = cache() / f"{package}-{version}"
    with (cache() / "conda.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "ready").exists():
            _install(f"{package}={version}", home)
            (home / "ready").touch()
    return home / "bin" / name


def _install(package: str, home: Path) -> None:
    if not shutil.which("micromamba"):
        raise RuntimeError(f"{package} comes from conda-forge. Put micromamba on PATH and try again.")
    print(f"Installing {package} into {home}", file=sys.stderr)
    shutil.rmtree(home, ignore_errors=True)
    places = ["--root-prefix", str(cache() / "micromamba"), "--prefix", str(home)]
    channel = ["--override-channels", "--channel", "conda-forge"]
    subprocess.run(["micromamba", "create", "--yes", "--quiet", *places, *channel, package], check=True)
