# SPDX-License-Identifier: MIT
"""The example that `make demo` runs."""

import pathlib
import re
import subprocess
import sys

EXAMPLE = pathlib.Path(__file__).parents[2] / "tools/examples/arrays.py"


def test_the_sum_is_right_and_the_survivors_name_the_dead():
    done = subprocess.run([sys.executable, EXAMPLE], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    assert "holds only [6.]" in done.stdout
    (victim,) = re.findall(r"Killing (rank 2 \(pid \d+\))", done.stdout)
    for rank in (1, 3):
        assert f"Rank {rank} got PeerDied for {victim}" in done.stdout
