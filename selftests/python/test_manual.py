# SPDX-License-Identifier: MIT
"""The guide's programs as they are written, and what needs the command or another backend."""

import csv
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ranks import run_processes

import shmbell

ROOT = Path(__file__).resolve().parents[2]
COMMAND = Path(os.environ.get("O", ROOT / "build")) / "shmbell"


def launch(program, *options):
    command = [COMMAND, "run", *options, sys.executable, "-c", program]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120)
    return sorted(done.stdout.splitlines())


@pytest.mark.parametrize(
    ("name", "lines"),
    [("sums", ["3"] * 3), ("camera", ["9"] * 2), ("serve", ["rank 1 left", "rank 2 died"])],
)
def test_the_guide(name, lines, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # or the ranks' lines could mix
    guide = (ROOT / "docs/guide/python.md").read_text()
    program = re.search(rf"```python\n# {name}\.py\n(.*?)```", guide, re.DOTALL)[1]
    assert launch(program, "-n", "3") == lines


def test_the_readme(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    lines = [f'rank {rank} got "hello from rank {1 - rank}"' for rank in range(2)]
    assert launch(program, "-n", "2") == lines


def test_counters_reach_a_trace(tmp_path):
    program = """if True:
        import shmbell
        images, depth = shmbell.Counter("images"), shmbell.Counter("depth", "jobs", level=True)
        images.add()
        images.add(41)
        depth.set(7)
        shmbell.telemetry.flush(timeout=60)
    """
    launch(program, "-n", "1", "--trace", tmp_path / "trace.csv")
    with open(tmp_path / "trace.csv") as file:
        rows = list(csv.DictReader(file))

    def values(name):
        return [float(row["value"]) for row in rows if row["counter"] == f"application/{name}"]

    assert sum(values("images")) == 42 and values("depth")[-1] == 7


def test_counters_refuse_bad_input():
    counter = shmbell.Counter("taken")
    with pytest.raises(FileExistsError):
        shmbell.Counter("taken")
    with pytest.raises(OverflowError):
        counter.add(2**63)
    with pytest.raises(ValueError, match="address"):
        shmbell.telemetry.start("nowhere")


def test_over_ucx(monkeypatch):
    monkeypatch.setenv("UCX_TLS", "tcp")
    monkeypatch.setenv("UCX_NET_DEVICES", "lo")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"ucx:127.0.0.1:{free.getsockname()[1]}"

    def work(rank):
        with shmbell.join(address, rank, 2, timeout=60) as group:
            group.send_object(1 - rank, np.full(100_000, rank + 1))
            data = group.recv_object()
            group.allreduce(data)
            with pytest.raises(OSError, match="only ranks that share memory"):
                group.subscribe(tag=1)
            return set(data)

    assert run_processes(2, work) == [{3}, {3}]
