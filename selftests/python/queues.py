# SPDX-License-Identifier: MIT
"""What the tests of shmbell.Queue share."""

import contextlib
import multiprocessing
import os
import time

KIB, MIB = 1 << 10, 1 << 20
METHODS = ["fork", "spawn", "forkserver"]
PATIENCE = 30  # seconds, for what should happen at once


@contextlib.contextmanager
def running(function, *arguments, method="fork"):
    """A process that runs function, and is killed if it outlasts the block."""
    process = multiprocessing.get_context(method).Process(target=function, args=arguments)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def finish(process, code=0):
    process.join(PATIENCE)
    assert process.exitcode == code


def run(function, *arguments, method="fork", code=0):
    with running(function, *arguments, method=method) as process:
        finish(process, code)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def asleep(pid):
    """Whether the main thread sleeps on a futex."""
    with open(f"/proc/{pid}/wchan") as wchan, open(f"/proc/{pid}/stat") as stat:
        where = wchan.read()
        return "futex" in where or where == "0" and stat.read().rpartition(") ")[2][0] == "S"


def memory_of(queue):
    return os.fstat(queue._queue.fileno()).st_blocks * 512


def queue_files():
    """How many descriptors and mappings of queues this process has."""
    with open("/proc/self/maps") as maps:
        count = maps.read().count("shmbell-queue")
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            count += "shmbell-queue" in os.readlink(f"/proc/self/fd/{fd}")
    return count


def echo(questions, answers):
    while (item := questions.get()) is not None:
        answers.put(item)


def put_all(queue, items):
    for item in items:
        queue.put(item)
