# SPDX-License-Identifier: MIT
"""NumPy's arrays in a shmbell.Queue."""

import contextlib
import gc
import os
import signal
import tracemalloc
from queue import Empty

import numpy as np
import pytest
from queues import MIB, PATIENCE, finish, memory_of, put_all, queue_files, run, running, until

import shmbell


def read_only(array):
    array.flags.writeable = False
    return array


KINDS = {
    "plain": lambda array: array,
    "transposed": lambda array: array.T,
    "with gaps": lambda array: array[::2, ::-1],
    "read-only": read_only,
    "read-only and transposed": lambda array: read_only(array.T),
    "broadcast": lambda array: np.broadcast_to(array[0], array.shape),
    "records": lambda array: read_only(array.view([("a", "<i4"), ("b", ">i4")])),
    "big-endian": lambda array: array.astype(">f4"),
    "long complex": lambda array: array.astype("clongdouble"),
    "dates": lambda array: read_only(array.view("datetime64[s]")),
    "objects": lambda array: read_only(array[:2].astype(object)),
    "empty": lambda array: read_only(array[:0]),
    "scalar": lambda array: read_only(array[1, 1, ...]),
}


@pytest.mark.parametrize("side", [4, 32, 512])
@pytest.mark.parametrize("kind", KINDS)
def test_an_array_arrives_equal_and_writable(kind, side):
    queue = shmbell.Queue()
    array = KINDS[kind](np.arange(side * side, dtype="int64").reshape(side, side))
    put_all(queue, [array, {"array": array}])
    for got in (queue.get(), queue.get()["array"]):
        assert got.dtype == array.dtype and np.array_equal(got, array)
        assert got.flags.writeable and got.flags.aligned
        assert not np.shares_memory(got, array)


@pytest.mark.parametrize("kind", ["plain", "transposed", "read-only"])
def test_the_only_copy_is_the_one_into_the_queue(kind):
    queue, array = shmbell.Queue(), KINDS[kind](np.ones((1024, 1024)))
    tracemalloc.start()
    try:
        put_all(queue, [array, [array]])
        got = [queue.get(), *queue.get()]
        assert tracemalloc.get_traced_memory()[1] < MIB
    finally:
        tracemalloc.stop()
    assert np.sum(got) == 2 * array.size


def test_a_change_after_the_put_does_not_cross():
    queue, array = shmbell.Queue(), np.zeros(MIB)
    queue.put(array)
    array += 1
    assert not queue.get().any()


def test_kept_arrays_stall_nobody_and_outlive_the_producer_and_the_queue():
    gc.collect()
    files = queue_files()
    queue = shmbell.Queue(2)
    with running(put_all, queue, (np.full(5000, n) for n in range(3000))) as producer:
        kept = [queue.get(timeout=PATIENCE)[10:] for _ in range(3000)]
        finish(producer)
    queue.close()
    assert all((array == n).all() for n, array in enumerate(kept))
    del kept
    assert queue_files() == files


def test_a_kept_array_keeps_no_free_memory_of_a_closed_queue():
    queue = shmbell.Queue()
    put_all(queue, [np.ones(MIB)] * 4 + [np.ones(5000)])
    fd = queue._queue.fileno()
    kept = [queue.get() for _ in range(5)][-1]
    del queue
    assert os.fstat(fd).st_blocks * 512 < MIB
    assert kept.all()


def test_a_stream_reuses_its_memory():
    queue = shmbell.Queue(2)
    with running(put_all, queue, (np.full(MIB // 8, n) for n in range(200))):
        for n in range(200):
            assert (queue.get(timeout=PATIENCE) == n).all()
    assert memory_of(queue) < 6 * MIB


def test_parent_and_child_each_have_their_own_array():
    def grandchild():
        assert (kept[0] == -1).all()

    def child():
        turn.get()
        assert all((array == n).all() for n, array in enumerate(kept))
        for array in kept:
            array[:] = -1
        assert all((queue.get_nowait() == 7).all() for _ in range(5))
        del array, kept[1:]
        queue.put(np.full(50_000, 8))
        run(grandchild)

    queue, turn = shmbell.Queue(), shmbell.Queue()
    put_all(queue, [np.full(50_000, n) for n in range(6)])
    kept = [queue.get() for _ in range(6)]
    with running(child) as process:
        kept[0][:] = 9
        del kept[1:]
        put_all(queue, [np.full(50_000, 7)] * 5)
        turn.put("go")
        finish(process)
    assert (kept[0] == 9).all()
    assert (queue.get_nowait() == 8).all()


def test_a_killed_consumer_s_arrays_are_freed_and_a_live_one_s_are_not():
    def hoard():
        kept = [queue.get() for _ in range(20)]
        assert kept
        os.kill(os.getpid(), signal.SIGKILL)

    def keep():
        array = queue.get()
        turn.get()
        assert (array == 5).all()

    def idle():
        with contextlib.suppress(Empty):
            queue.get(timeout=0.1)
        return memory_of(queue) < 2 * MIB

    queue, turn = shmbell.Queue(), shmbell.Queue()
    queue.put(np.full(MIB // 8, 5))
    with running(keep) as keeper:
        until(queue.empty)
        put_all(queue, [np.ones(MIB // 8)] * 20)
        run(hoard, code=-signal.SIGKILL)
        until(idle)
        turn.put("go")
        finish(keeper)
