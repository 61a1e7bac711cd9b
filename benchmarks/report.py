"""The races as Markdown and as JSON."""

import json
from dataclasses import asdict
from pathlib import Path
from statistics import median
from textwrap import indent

from benchmarks.hardware import Hardware
from benchmarks.race import CONTENDERS, Entry, Race

LEGEND = """\
Times are medians, in seconds. `time` runs from after the imports until the results are on disk; `command`
is the whole process. Memory is the peak PSS of the process tree, sampled. Accuracy is the mean on test, with
the rate chosen on validation for each depth, loss and seed. A scaled peer trained one rate and one seed: its
times are multiplied up to the whole sweep, and its accuracy is that sample's. The matmul share is the FLOPs
that the workload needs, over `time`, as a part of the peak rate. bpexp starts with an empty cache of kernels,
unless BPEXP_CACHE names one, and its compile time counts. On long workloads the peers' does not.
`outside kernels` is the CPU time of all of bpexp's threads outside its native code."""


def markdown(hardware: Hardware, races: list[Race]) -> str:
    details = [section for race in races for section in _details(race, hardware)]
    summary = _table([_summary(race, hardware) for race in races])
    sections = [_machine(hardware), *details, "### Against the targets", summary]
    drawn = [speedups(race) for race in races if race.workload.name.startswith("drawn")]
    if drawn and all(drawn):
        ratios = [min(by_peer.values()) for by_peer in drawn]
        sections.append(f"The worst drawn one: {min(ratios):.2f}×. The median: {median(ratios):.2f}×.")
    return "\n\n".join([*sections, LEGEND])


def write_json(path: Path, hardware: Hardware, races: list[Race]) -> None:
    records = [{**asdict(race), "speedups": speedups(race)} for race in races]
    path.write_text(json.dumps({"hardware": asdict(hardware), "races": records}, indent=1) + "\n")


def speedups(race: Race) -> dict[str, float]:
    """Say how many times faster bpexp is than each peer. On a long workload, the peer's compiling is free."""
    times = {
        name: (race.workload.long and entry.median("without_compiling")) or entry.median("seconds")
        for name, entry in race.entries.items()
        if not entry.crash
    }
    ours = times.pop("bpexp", None)
    return {name: seconds / ours for name, seconds in times.items() if seconds and ours}


def _machine(hardware: Hardware) -> str:
    gpu = f", {hardware.gpu}" if hardware.gpu else ""
    versions = ", ".join(f"{name} {version}" for name, version in hardware.versions.items())
    return (
        f"{hardware.processor}, {hardware.cores} cores, {hardware.memory_bytes / 1e9:.0f} GB{gpu}. "
        f"Peak float32 rate: {hardware.matmul_flops / 1e9:,.0f} GFLOP/s.\n{versions}."
    )


def _details(race: Race, hardware: Hardware) -> list[str]:
    workload = race.workload
    heading = (
        f"### {workload.name} on {race.device}\n\n"
        f"{workload.data}, width {workload.width}, depths {list(workload.depths)}, "
        f"batches of {workload.batch_size}, {workload.activation}, {workload.optimizer}, "
        f"dropout {workload.dropout}. "
        f"Runs: {workload.runs:,}, epochs: {workload.epochs}, GFLOP: {race.flops / 1e9:,.2f}."
    )
    crashes = [
        f"{CONTENDERS[name].label} crashed:\n\n{indent(entry.crash, '    ')}"
        for name, entry in race.entries.items()
        if entry.crash
    ]
    return [heading, _table([_row(race, name, hardware) for name in race.entries]), *crashes]


def _row(race: Race, name: str, hardware: Hardware) -> dict[str, str]:
    entry = race.entries[name]
    return {
        "contender": CONTENDERS[name].label,
        "time": _cell(entry.median("seconds"), "{:,.2f}"),
        "without compiling": _cell(entry.median("without_compiling"), "{:,.2f}"),
        "outside kernels": _cell(entry.median("outside_kernels"), "{:,.2f}"),
        "command": _cell(entry.median("command_seconds"), "{:,.1f}"),
        "memory, GB": _cell(entry.median("peak_bytes"), "{:.2f}", unit=1e9),
        "GPU memory, GB": _cell(entry.median("gpu_bytes"), "{:.2f}", unit=1e9),
        "accuracy": _cell(entry.median("accuracy"), "{:.1%}"),
        "at depth 1": _cell(entry.median("accuracy_at_depth_1"), "{:.1%}"),
        "matmul share": _share(race, entry, hardware),
        "bpexp is faster by": _cell(speedups(race).get(name), "{:,.2f}×"),
        "notes": _notes(race, entry),
    }


def _notes(race: Race, entry: Entry) -> str:
    if entry.crash:
        return "crashed"
    first = entry.measurements[0]
    notes = []
    if first.runs_trained < race.workload.runs:
        notes.append(f"scaled from {first.runs_trained} runs")
    if first.threads:
        notes.append(f"threads: {first.threads}")
    return "; ".join(notes)


def _summary(race: Race, hardware: Hardware) -> dict[str, str]:
    workload = race.workload
    ratios = speedups(race)
    ours = race.entries["bpexp"]
    fastest = min(ratios, key=ratios.__getitem__, default=None)
    absent = [CONTENDERS[name].label for name in workload.peers if name not in ratios]
    return {
        "workload": workload.name,
        "bpexp": "crashed" if ours.crash else _cell(ours.median("seconds"), "{:,.2f}"),
        "outside kernels": _cell(ours.median("outside_kernels"), "{:,.2f}"),
        "matmul share": _share(race, ours, hardware),
        "fastest peer": CONTENDERS[fastest].label if fastest else "",
        "against it": _verdict(ratios[fastest], workload.target) if fastest else "",
        "against Hydra + autograd": _verdict(ratios.get("autograd"), workload.autograd_target),
        "not compared": ", ".join(absent),
    }


def _verdict(ratio: float | None, target: float | None) -> str:
    if ratio is None or target is None:
        return _cell(ratio, "{:,.2f}×")
    return f"{ratio:,.2f}× (target {target:g}×: {'met' if ratio >= target else 'missed'})"


def _share(race: Race, entry: Entry, hardware: Hardware) -> str:
    seconds = entry.median("seconds")
    return f"{100 * race.flops / seconds / hardware.matmul_flops:.2g}%" if seconds else ""


def _cell(value: float | None, template: str, unit: float = 1.0) -> str:
    return "" if value is None else template.format(value / unit)


def _table(rows: list[dict[str, str]]) -> str:
    """Write a Markdown table that also lines up as text. Empty columns are left out."""
    columns = []
    for title in rows[0]:
        cells = [row[title] for row in rows]
        if any(cells):
            columns.append([title, *cells])
    widths = [max(map(len, column)) for column in columns]
    header, *body = ([*map(str.ljust, line, widths)] for line in zip(*columns, strict=True))
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["-" * w for w in widths], *body])
