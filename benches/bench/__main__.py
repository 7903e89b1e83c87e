"""The command line of benches/run."""

import argparse
import contextlib
import dataclasses
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench import convert, corners, report, streaming, view
from bench.measure import Result
from harness.producers import ENCODINGS
from harness.registry import Registry

STREAMING_ENGINES = ["lakefeed", "consume", *streaming.PEERS]
CHOICES = {
    "sections": ["streaming", "convert", "corners"],
    "engines": [*STREAMING_ENGINES, "java", "odata2avro"],
    "inputs": ENCODINGS,
    "outputs": ["avro", "json"],
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description="Measures lakefeed beside its peers.")
    for name, choices in CHOICES.items():
        help = f"some of: {' '.join(choices)} (default: all)"
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices, metavar="NAME", help=help)
    parser.add_argument("--messages", type=int, default=500_000, help="in each topic and file (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=3, help="to take the median of (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=Path("target/bench"), help="for results (default: %(default)s)")
    parser.add_argument("--view", action="store_true", help="measure only what the view of current rows costs Spark")
    args = parser.parse_args()
    if args.messages < 10_000 or args.runs < 1:
        parser.error("a measurement needs at least 10000 messages and one run")
    if args.view:
        args.sections = []
    if "convert" in args.sections and "odata2avro" in args.engines and not convert.can_install_odata2avro():
        parser.error("odata2avro needs Python 2.7: install micromamba, or leave it out of --engines")
    return args


def build(variable: str, kind: str, name: str) -> None:
    """Sets an environment variable to the path of a release build, unless it has a value."""
    if not os.environ.get(variable):
        command = ["cargo", "build", "--locked", "--release", "--message-format=json-render-diagnostics", kind, name]
        built = map(json.loads, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines())
        os.environ[variable] = next(
            b["executable"] for b in built if b.get("executable") and b["target"]["name"] == name
        )


def measure(args: argparse.Namespace, directory: Path) -> Iterator[Iterator[Result]]:
    if "streaming" in args.sections:
        engines = [engine for engine in STREAMING_ENGINES if engine in args.engines]
        with streaming.start_servers(directory) as servers:
            for encoding in args.inputs:
                yield streaming.compare(servers, encoding, args.outputs, engines, args.messages, args.runs)
    if "convert" in args.sections:
        with contextlib.closing(Registry()) as registry:
            conversions = convert.Conversions(directory, registry, args.messages, args.runs)
            for encoding in args.inputs:
                yield conversions.compare(encoding, args.engines)
    if "corners" in args.sections and "lakefeed" in args.engines:
        yield corners.in_files(directory, args.messages, args.runs)
        with streaming.start_servers(directory) as servers:
            yield corners.in_kafka(servers, args.messages, args.runs)


def save(results: list[Result], out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "results.json").write_text(json.dumps([dataclasses.asdict(result) for result in results], indent=1))
    (out / "results.md").write_text(report.markdown(results, shlex.join(["benches/run", *sys.argv[1:]])))
    if chart := report.chart(results):
        (out / "results.svg").write_text(chart)


def main() -> None:
    args = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # This order leaves the plain build in target/release: building a bench target also builds the binary, but with
    # the features of the dev-dependencies.
    if "consume" in args.engines and "streaming" in args.sections:
        build("CONSUME_ONLY_BIN", "--bench", "consume_only")
    if "lakefeed" in args.engines:
        build("LAKEFEED_BIN", "--bin", "lakefeed")
    if args.view:
        return view.main()
    results: list[Result] = []
    with tempfile.TemporaryDirectory(prefix="lakefeed-bench-") as directory:
        for group in measure(args, Path(directory)):
            # Saved as they come, so that a late failure does not cost the earlier results.
            results += list(group)
            save(results, args.out)
    print((args.out / "results.md").read_text())
    print(f"The tables, the chart and every run's figures are in {args.out}", file=sys.stderr)


main()
