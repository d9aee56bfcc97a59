# SPDX-License-Identifier: MIT
"""Frames, topics and jobs, and how long their memory lives."""

import os
import resource
import signal
import threading

import numpy as np
import pytest
from ranks import new_address, run_group, run_processes

import shmbell


def shared_mappings():
    with open("/proc/self/maps") as maps:
        return [line for line in maps if line.split()[1].endswith("s") and "shmbell" in line]


def test_a_frame_is_an_array_with_no_copy(pair):
    buffer = pair[0].borrow(4096)
    buffer.array("float32", (32, 32))[:] = 1.5
    assert pair[0].publish(buffer, to=1, tag=9, nbytes=2048) == 1
    with pytest.raises(ValueError, match="published"):
        buffer.array()
    with pair[1].take() as frame:
        assert (frame.rank, frame.tag, frame.nbytes, frame.writable) == (0, 9, 2048, True)
        image = frame.array(np.float32, (-1, 32))
        assert image.shape == (16, 32) and (image == 1.5).all()
        assert np.shares_memory(image, frame.array(offset=8))
        for shape, offset in (4096, 0), ((-1, 3), 0), (1, 2049), (1, -1), ((-1, -1), 0):
            with pytest.raises(ValueError, match="shape|multiple|offset"):
                frame.array("uint8", shape, offset)
        with pytest.raises(ValueError, match="nbytes is 4096"):
            pair[1].publish(frame, to=0, nbytes=4096)


def test_a_frame_for_all_is_read_only(pair):
    assert pair[0].publish(b"unheard") == 0
    pair[1].subscribe()
    assert pair[0].publish(np.arange(4)[::-1]) == 1
    frame = pair[1].take()
    values = frame.array(int)
    assert list(values) == [3, 2, 1, 0] and not frame.writable
    with pytest.raises(ValueError):
        values.flags.writeable = True
    with pytest.raises(TypeError, match="read-only"):
        pair[1].recv_into(frame)


def test_a_frame_with_a_view_is_not_published(pair):
    buffer = pair[0].borrow(3)
    view = memoryview(buffer)
    view[:] = b"abc"
    with pytest.raises(BufferError, match="delete it first"):
        pair[0].publish(buffer, to=1)
    pair[0].publish(view, to=1)
    view[:] = b"xyz"
    view.release()
    pair[0].publish(buffer, to=1)
    assert [bytes(pair[1].take()) for _ in range(2)] == [b"abc", b"xyz"]


def test_a_failed_publish_keeps_the_frame(pair):
    pair[1].subscribe(depth=1)
    pair[0].publish(b"")
    buffer = pair[0].borrow(1)
    buffer.array()[:] = 7
    with pytest.raises(TimeoutError):
        pair[0].publish(buffer, timeout=0.02)
    assert bytes(pair[1].take()) == b"" and bytes(buffer) == b"\7"
    pair[0].publish(buffer)
    assert bytes(pair[1].take()) == b"\7"


def test_a_frame_goes_back_with_its_last_view():
    address = new_address()
    with shmbell.join(address, 0, 2, loan_bytes=1 << 20) as a, shmbell.join(address, 1, 2) as b:
        a.publish(b"\1" * (1 << 20), to=1)
        with b.take() as frame:
            part = frame.array()[-10:]
        frame.release()
        with pytest.raises(BlockingIOError):
            a.borrow(1 << 20, timeout=0)
        assert (part == 1).all()
        del part
        a.publish(b"\2" * (1 << 20), to=1, timeout=20)
        held = b.take()
        frame.release()
        with pytest.raises(BlockingIOError):
            a.borrow(1 << 20, timeout=0)
        del held
        assert len(a.borrow(1 << 20, timeout=20)) == 1 << 20


@pytest.mark.parametrize(
    "view",
    [
        lambda frame: np.ndarray(len(frame), np.uint8, frame),
        lambda frame: np.ndarray(len(frame), np.uint8, memoryview(frame)),
        lambda frame: np.frombuffer(frame, np.uint8),
    ],
)
def test_an_array_that_keeps_no_buffer_keeps_its_frame(pair, view):
    a, b = pair
    a.publish(b"\1" * 100_000, 1)
    with b.take() as frame:
        array = view(frame)
    for _ in range(20):
        a.publish(b"\2" * 100_000, 1)
        b.take()
    assert (array == 1).all()
    b.leave()
    assert (array == 1).all()


def test_a_frame_that_may_have_an_unseen_array_is_published_as_a_copy(pair):
    frame = pair[0].borrow(100)
    array = np.ndarray(100, np.uint8, frame)
    array[:] = 1
    pair[0].publish(frame, 1)
    array[:] = 2
    assert bytes(pair[1].take()) == b"\1" * 100


def test_topics(pair):
    pair[0].retain(1, tag=5)
    pair[0].publish(b"kept", tag=5)
    fives = pair[1].subscribe(5)
    latest = pair[1].subscribe(0x100, mask=0xF00, depth=1, drop_oldest=True)
    assert bytes(pair[1].take(subscription=fives, timeout=20)) == b"kept"
    for tag in 0x101, 0x200, 0x102:
        pair[0].publish(b"x", tag=tag)
    frame = pair[1].take()
    assert (frame.tag, frame.missed, frame.subscription) == (0x102, 1, latest)
    pair[1].unsubscribe(latest)
    assert pair[0].publish(b"x", tag=0x100) == 0


@pytest.mark.parametrize("retry", [True, False])
def test_a_job_outlives_its_worker(retry):
    def work(group):
        if group.rank == 0:
            group.dispatch(b"job", tag=3, retry=retry)
        if group.rank == 1:
            job = group.take(subscription=group.serve(3))
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(shmbell.PeerDied):
            group.recv(1)
        if group.rank == (2 if retry else 0):
            job = group.take(subscription=group.serve() if retry else shmbell.LOST_JOBS)
            assert (bytes(job), job.retried) == (b"job", retry)
        group.shrink().barrier()

    run_group(3, work, killed=[1])


def views_of_all_kinds():
    """Two groups, and arrays whose bytes are all their index."""
    address = new_address()
    a, b = (shmbell.join(address, rank, 2, memory_bytes=8192) for rank in range(2))
    b.subscribe()
    arrays = [np.frombuffer(a.memory(1), np.uint8)]
    for size in 1, 100, 100, 5000, 3 << 20:
        arrays.append(a.borrow(size).array())
        arrays[-1][:] = len(arrays) - 1
        for group, to in (a, 1), (a, None), (b, 1):
            group.publish(bytes([len(arrays)]) * size, to)
            arrays.append(b.take().array())
    return a, b, arrays


def check(arrays):
    assert all((values == index).all() for index, values in enumerate(arrays))


def test_views_live_past_a_leave_which_is_at_once():
    before = shared_mappings()
    a, b, arrays = views_of_all_kinds()
    assert shared_mappings() != before
    b.leave()
    assert a.inspect(1)[0] == "left"
    for _ in range(8):
        a.borrow(3 << 20).array()[:] = 255
    check(arrays)
    a.leave()
    assert shared_mappings() == before
    check(arrays)
    address = arrays[-1].ctypes.data
    del arrays[3:]
    check(arrays)
    with open("/proc/self/maps") as maps:
        ranges = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps]
    assert not any(start <= address + (1 << 20) < end for start, end in ranges)


def test_a_thread_reads_a_frame_throughout_a_leave():
    for _ in range(10):
        a, b, arrays = views_of_all_kinds()
        seen = []

        def read(b=b, values=arrays[-3], seen=seen):
            while not seen or not b.closed or len(seen) % 20:
                seen.append(values.min())

        reader = threading.Thread(target=read)
        reader.start()
        a.leave()
        b.leave()
        reader.join()
        assert set(seen) == {len(arrays) - 3}


def test_a_fork_copies_memory_once_for_all_its_views():
    def work(_):
        group = shmbell.join(memory_bytes=8 << 20)
        views = [group.memory(0) for _ in range(50)]
        views[0][-1] = 7
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert run_processes(1, lambda _: {view[-1] for view in views}) == [{7}]
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100 << 10

    run_processes(1, work)


def test_views_live_across_a_fork():
    a, b, arrays = views_of_all_kinds()
    request = a.irecv(bytearray(1))

    def work(rank, depth=0):
        check(arrays)
        for call in a.barrier, request.wait, lambda: b.borrow(1):
            with pytest.raises(ChildProcessError):
                call()
        if not depth:
            run_processes(1, work, 1)
        a.leave()
        arrays[0][:] = arrays[1][:] = 99
        arrays.clear()

    run_processes(1, work)
    check(arrays)
    assert b.inspect(0)[0] == "held"
