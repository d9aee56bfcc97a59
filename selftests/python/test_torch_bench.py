# SPDX-License-Identifier: MIT
"""`make bench-python`, but for the row that needs the MPIs. Nothing here depends on speed."""

import importlib
import os
import pathlib
import re
import subprocess
import sys

import pytest

sys.path.append(str(pathlib.Path(__file__).parents[2] / "tools/bench/python"))
compare = importlib.import_module("compare")


def run(*arguments):
    return subprocess.run(
        [sys.executable, compare.__file__, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )


def test_each_kind_of_work_is_measured_beside_its_peer():
    done = run("--runs=1", "--seconds=0.01", "queue:64 16:8K dict")
    assert done.returncode == 0, done.stderr
    peers = re.findall(r"s \| [\d.]+ .?s \((\w+)\) \| [\d.]+× ", done.stdout)
    assert peers == ["multiprocessing", "gloo", "stock"]


def test_an_unknown_row_is_refused(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["compare.py", "speed"])
    with pytest.raises(SystemExit):
        compare.main()
    assert "no row matches 'speed'" in capsys.readouterr().err


def test_the_ratio_is_the_median_of_the_runs_against_the_best_peer():
    row = compare.Row("row", "Work", ("slow", "fast"), None, 1.2, 2)
    samples = {"shmbell": [1e-6, 2e-6, 8e-6], "slow": [1e-3] * 3, "fast": [9e-6, 3e-6, 4e-6]}
    assert compare.line(row, samples) == (
        "| Work | 2.00 µs | 4.00 µs (fast), 1.00 ms (slow) | 1.50× (0.50–9.00) "
        "| 1.2×, 2×: must met |"
    )


def test_subjects_take_turns():
    order = []
    row = compare.Row("row", "Work", ("peer",), lambda subject, _: order.append(subject), 1, 1)
    compare.collect([row], 2, 1)
    assert order == ["shmbell", "peer", "peer", "shmbell"]
