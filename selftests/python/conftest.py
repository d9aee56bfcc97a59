# SPDX-License-Identifier: MIT
import contextlib
import os
import threading
import time
from pathlib import Path

import pytest
from ranks import new_address

import shmbell


@pytest.fixture
def pair():
    """Both ranks of a group, in this process."""
    address = new_address()
    with shmbell.join(address, 0, 2) as first, shmbell.join(address, 1, 2) as second:
        yield first, second


def another_thread_runs():
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            state = (task / "stat").read_text().rpartition(") ")[2][0]
            if state != "S" and int(task.name) != threading.get_native_id():
                return True
    return False


def let_threads_settle():
    """gcc 12's ASan forks with its allocator's locks held, as by a thread that is just ending."""
    deadline = time.monotonic() + 1
    while another_thread_runs() and time.monotonic() < deadline:
        time.sleep(0.001)


if "asan" in os.environ.get("LD_PRELOAD", ""):
    os.register_at_fork(before=let_threads_settle)
