"""Results as Markdown tables and an SVG chart."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.measure import Result

INPUTS = {
    "debezium-json": "Debezium bare JSON",
    "debezium-schema": "Debezium JSON with schema",
    "debezium-avro": "Debezium registry Avro",
    "qlik-json": "Qlik JSON",
    "odata-atom": "OData Atom",
    "odata-json": "OData JSON",
}
NAMES = {"avro": "Avro", "json": "JSON", "flink": "Flink", "spark": "Spark", "java": "Java loop"}
COLOURS = {"lakefeed": "#0072b2", "flink": "#e69f00", "spark": "#999999"}

Cases = dict[tuple[str, str], dict[str, Result]]


def markdown(results: list[Result], command: str) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"
    parts = [f"`{command}` on {machine}, which also ran Kafka and HDFS."]
    if cases := _streaming_cases(results):
        parts += _streaming(cases)
    if loops := [result for result in results if result.engine == "consume"]:
        parts += ["### Beside a loop that only consumes", _overhead(loops, cases)]
    if conversions := [result for result in results if result.section == "convert"]:
        parts += ["### Files to Avro", _conversions(conversions)]
    if corners := [result for result in results if result.section == "corners"]:
        parts += ["### Corners", _corners(corners)]
    for idle in (result for result in results if result.section == "idle"):
        parts.append(
            f"Idle with {idle.records} topics, a member uses {idle.per_second / idle.per_cpu_second:.1%} of a core."
        )
    return "\n\n".join(parts) + "\n"


def _streaming_cases(results: list[Result]) -> Cases:
    cases: Cases = {}
    for result in results:
        if result.section == "streaming" and result.engine != "consume":
            cases.setdefault((result.input, result.output), {})[result.engine] = result
    return cases


def _streaming(cases: Cases) -> list[str]:
    engines = list(next(iter(cases.values())))
    compared = "lakefeed" in engines and len(engines) > 1
    parts = []
    for title, figure, best, ratio in [
        ("Records per CPU-second", "per_cpu_second", max, "Times the better peer"),
        ("Records per second", "per_second", max, "Times the better peer"),
        ("Peak memory, MiB", "peak_mib", min, "Share of the smaller peer"),
    ]:
        rows = []
        for (input, output), case in cases.items():
            figures = {engine: getattr(case[engine], figure) for engine in engines}
            row = [f"{INPUTS[input]} to {NAMES[output]}", *map(_number, figures.values())]
            if compared:
                times = figures.pop("lakefeed") / best(figures.values())
                row.append(f"{times:.1f}" if best is max else f"{times:.0%}")
            rows.append(row)
        header = ["Kafka to HDFS", *(NAMES.get(engine, engine) for engine in engines), *[ratio] * compared]
        parts += [f"### {title}", _table(header, rows)]
    return parts


def _overhead(loops: list[Result], cases: Cases) -> str:
    outputs = list(dict.fromkeys(output for (_, output), case in cases.items() if "lakefeed" in case))
    header = ["Input", "The loop's records per CPU-second", "Its peak, MiB"]
    header += [f"lakefeed to {NAMES[output]}, times its cost" for output in outputs]
    rows = []
    for loop in loops:
        costs = (loop.per_cpu_second / cases[loop.input, output]["lakefeed"].per_cpu_second for output in outputs)
        rows.append(
            [INPUTS[loop.input], _number(loop.per_cpu_second), _number(loop.peak_mib), *(f"{c:.1f}" for c in costs)]
        )
    return _table(header, rows)


def _conversions(results: list[Result]) -> str:
    ours = {result.input: result for result in results if result.engine == "lakefeed"}
    rows = []
    for result in results:
        label = f"{INPUTS[result.input]}: {NAMES.get(result.engine, result.engine)}"
        if result.records == 1:
            rows.append([label, "", f"{1000 / result.per_second:.0f} ms in all", "", ""])
            continue
        compared = result.input in ours and not result.engine.startswith("lakefeed")
        lead = f"{ours[result.input].per_cpu_second / result.per_cpu_second:.1f}" if compared else ""
        rows.append([label, *map(_number, (result.per_cpu_second, result.per_second, result.peak_mib)), lead])
    return _table(["Input and tool", "Records per CPU-second", "Per second", "Peak, MiB", "lakefeed's lead"], rows)


def _corners(results: list[Result]) -> str:
    """The first case of each input is its main case."""
    mains: dict[str, float] = {}
    rows = []
    for result in results:
        megabytes = result.per_cpu_second * result.input_bytes / result.records / 1e6
        cost = mains.setdefault(result.input, megabytes) / megabytes
        rows.append([f"{result.input}: {result.output}", _number(megabytes), f"{cost:.1f}", _number(result.peak_mib)])
    return _table(["Case", "MB per CPU-second", "Cost per byte, times the main case's", "Peak, MiB"], rows)


def _number(value: float) -> str:
    """To three digits, which is more than runs agree on."""
    return f"{float(f'{value:.3g}'):,.0f}"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(results: list[Result]) -> str | None:
    """Records per CPU-second, a group of bars for each input and a panel for each output."""
    if not (cases := _streaming_cases(results)):
        return None
    inputs, outputs = (list(dict.fromkeys(key[part] for key in cases)) for part in (0, 1))
    engines = list(next(iter(cases.values())))
    left, top, panel, longest_bar, bar = 190, 84, 330, 260, 15
    group = bar * len(engines) + 14
    scale = longest_bar / max(result.per_cpu_second for case in cases.values() for result in case.values())
    width, height = left + panel * len(outputs), top + group * len(inputs)

    def text(x: float, y: float, content: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{content}</text>'

    def box(x: float, y: float, length: float, engine: str) -> str:
        return (
            f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{bar - 2}" fill="{COLOURS.get(engine, "#009e73")}"/>'
        )

    shapes = [text(12, 24, "Kafka to HDFS, records per CPU-second", 'font-size="16" font-weight="bold"')]
    for n, engine in enumerate(engines):
        shapes += [box(12 + 90 * n, 36, bar - 2, engine), text(30 + 90 * n, 47, NAMES.get(engine, engine))]
    for n, output in enumerate(outputs):
        shapes.append(text(left + panel * n, top - 10, f"{NAMES[output]} output", 'font-weight="bold"'))
    for n, input in enumerate(inputs):
        shapes.append(text(left - 10, top + group * n + bar * len(engines) / 2 + 3, INPUTS[input], 'text-anchor="end"'))
    for (input, output), case in cases.items():
        for n, (engine, result) in enumerate(case.items()):
            x, y = left + panel * outputs.index(output), top + group * inputs.index(input) + bar * n
            length = result.per_cpu_second * scale
            shapes += [box(x, y, length, engine), text(x + length + 5, y + 11, _number(result.per_cpu_second))]
    frame = f'viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="12"'
    background = f'<rect width="{width}" height="{height}" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', background, *shapes, "</svg>\n"])
