# SPDX-License-Identifier: MIT
"""Measure the Python package and its peers in turn, and print a table in Markdown."""

import argparse
import dataclasses
import functools
import os
import pathlib
import platform
import re
import statistics
import sys
from collections.abc import Callable

import torch

import latency
import shmbell
import works

KIB, MIB = 1 << 10, 1 << 20


@dataclasses.dataclass
class Row:
    name: str
    title: str
    peers: tuple[str, ...]
    # Given a subject and how long to go on, the seconds that the work takes once.
    measure: Callable[[str, float], float]
    # How many times as fast as the peer.
    must: float
    aim: float


def all_rows() -> list[Row]:
    bound = functools.partial
    queue, stock = ("multiprocessing",), ("stock",)
    rows = [
        Row("latency:8", "8 B latency", tuple(latency.MPIS), latency.measure, 1, 2),
        Row("queue:64", "Queue round trip, 64 B", queue, works.queue_bytes, 3, 10),
        Row("queue:32M", "Queue round trip, 32 MiB array", queue, works.queue_array, 8, 15),
    ]
    for dtype in ("float32", "bfloat16"):
        for size, text, nbytes, must, aim in (
            ("8K", "8 KiB", 8 * KIB, 10, 30),
            ("1M", "1 MiB", MIB, 4, 8),
            ("25M", "25 MiB", 25 * MIB, 2.5, 4),
        ):
            measure = bound(works.all_reduce, getattr(torch, dtype), nbytes)
            title = f"`all_reduce`, {dtype}, {text}"
            rows.append(Row(f"allreduce-{dtype}:{size}", title, ("gloo",), measure, must, aim))
    images, dicts = bound(works.load, works.Images, 64), bound(works.load, works.Dicts, 32)
    return [
        *rows,
        Row("loader:images", "DataLoader, 64×3×224×224 floats", stock, images, 3, 4),
        Row("loader:dict", "DataLoader, a small dict", stock, dicts, 4, 10),
    ]


def collect(rows: list[Row], runs: int, seconds: float) -> dict[str, dict[str, list[float]]]:
    """A row's subjects run back to back, starting with another in each run."""
    samples: dict[str, dict[str, list[float]]] = {row.name: {} for row in rows}
    for run in range(runs):
        print(f"Run {run + 1} of {runs}", file=sys.stderr)
        for row in rows:
            subjects = ("shmbell", *row.peers)
            first = run % len(subjects)
            for subject in subjects[first:] + subjects[:first]:
                samples[row.name].setdefault(subject, []).append(row.measure(subject, seconds))
    return samples


def digits(number: float) -> str:
    return f"{number:.{2 if number < 9.995 else 1 if number < 99.95 else 0}f}"


def duration(seconds: float) -> str:
    for unit, scale in (("ns", 1e9), ("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{digits(seconds * scale)} {unit}"
    return f"{digits(seconds)} s"


def line(row: Row, samples: dict[str, list[float]]) -> str:
    medians = {subject: statistics.median(times) for subject, times in samples.items()}
    peers = sorted(row.peers, key=medians.__getitem__)
    ratios = [theirs / ours for theirs, ours in zip(samples[peers[0]], samples["shmbell"])]
    ratio = statistics.median(ratios)
    verdict = "aim met" if ratio >= row.aim else "must met" if ratio >= row.must else "missed"
    cells = (
        row.title,
        duration(medians["shmbell"]),
        ", ".join(f"{duration(medians[peer])} ({peer})" for peer in peers),
        f"{digits(ratio)}× ({digits(min(ratios))}–{digits(max(ratios))})",
        f"{row.must}×, {row.aim}×: {verdict}",
    )
    return f"| {' | '.join(cells)} |"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    cpus = f"{len(os.sched_getaffinity(0))} CPUs"
    linux = f"Linux {platform.release().partition('-')[0]}"
    return ", ".join(filter(None, (platform.machine(), model and model[1], cpus, linux)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="?", default="", help="patterns for rows' names")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.8, help="for each measurement")
    parser.add_argument("--fetch", action="store_true", help="only install the peers")
    options = parser.parse_args()
    if options.runs < 1 or not options.seconds > 0:
        parser.error("the runs and the seconds must be above 0")
    rows = all_rows()
    names = " ".join(row.name for row in rows)
    try:
        rows = [row for row in rows if re.search("|".join(options.rows.split()), row.name)]
    except re.error as error:
        parser.error(f"'{options.rows}' is no pattern: {error}")
    if not rows:
        parser.error(f"no row matches '{options.rows}'; there are: {names}")

    versions = [f"Python {platform.python_version()}", f"PyTorch {torch.__version__}"]
    if rows[0].measure is latency.measure:
        versions += map(latency.version, latency.MPIS)
    if options.fetch:
        return

    samples = collect(rows, options.runs, options.seconds)
    print("| Work | shmbell | Peer | Times as fast | Must, aim |\n|---|--:|--:|--:|--:|")
    for row in rows:
        print(line(row, samples[row.name]))
    print(f"\n- Machine: {machine()}.")
    print(f"- shmbell {shmbell.__version__}, with {', '.join(versions)}.")
    print(f"- Medians of {options.runs} interleaved runs of {options.seconds:g} s.", end=" ")
    print("A ratio is the median of the runs' ratios to the best peer, with their range.")


if __name__ == "__main__":
    main()
