"""`cargo install`, away from the checkout. The first run builds every dependency, which takes many minutes."""

import subprocess
from pathlib import Path

import fastavro
import pytest

from harness.process import cache

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.long, pytest.mark.timeout(5400)]


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True)


def from_archive(directory):
    run("cargo", "package", "--locked", "--no-verify", "--allow-dirty", "--target-dir", directory, cwd=ROOT)
    [archive] = directory.glob("package/lakefeed-*.crate")
    # With the archive's fixed times, cargo would take an earlier run's build for this one's.
    run("tar", "--extract", "--touch", "--file", archive, cwd=directory)
    return ["--path", directory / archive.stem]


def from_git(directory):
    run("git", "clone", "--quiet", ROOT, "clone", cwd=directory)
    return ["--git", (directory / "clone").as_uri()]


@pytest.mark.parametrize("source", [from_archive, from_git])
def test_an_installed_binary_runs_the_demo(tmp_path, source):
    places = ["--root", tmp_path, "--target-dir", cache() / "install-target"]
    run("cargo", "install", "--locked", *source(tmp_path), *places, cwd=tmp_path)

    run(tmp_path / "bin/lakefeed", "demo", "--lake", "lake", cwd=tmp_path)

    files = list(tmp_path.glob("lake/[!_]*/*/*.avro"))
    assert files
    for file in files:
        with file.open("rb") as content:
            assert {row["meta_op"] for row in fastavro.reader(content)} - {None}
