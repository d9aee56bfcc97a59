# SPDX-License-Identifier: MIT
"""Joining, messages, objects, requests and bells."""

import array
import copy
import errno
import gc
import operator
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import weakref

import numpy as np
import pytest
from ranks import new_address, run_group, run_processes

import shmbell

fields = operator.attrgetter("rank", "tag", "nbytes")


def test_a_program_without_a_launcher_is_alone():
    with shmbell.join() as group:
        assert (group.rank, group.ranks, group.closed) == (0, 1, False)
        assert {"messages", "pools"} <= group.features
    assert group.closed
    with pytest.raises(ValueError, match="was left"):
        group.send(0, b"")


def test_the_launcher_places_it(monkeypatch):
    monkeypatch.setenv("SHMBELL_ADDRESS", new_address())
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    with shmbell.join() as group:
        assert (group.rank, group.ranks) == (2, 3)


def test_a_join_says_why_it_fails():
    address = new_address()
    with pytest.raises(FileNotFoundError):
        shmbell.join(address, attach=True)
    with pytest.raises(TimeoutError, match="after 0.05 s"):
        shmbell.join(address, attach=True, wait=True, timeout=0.05)
    with pytest.raises(ValueError, match="needs ranks"):
        shmbell.join(address, 1)
    with pytest.raises(ValueError, match="ranks is 4294967298"):
        shmbell.join(address, 0, 2**32 + 2)
    with shmbell.join(address, 0, 2):
        with pytest.raises(OSError, match="rank 0") as held:
            shmbell.join(address, 0, 2)
        assert held.value.errno == errno.EBUSY
        with pytest.raises(FileExistsError):
            shmbell.join(address, 1, 2, exclusive=True)
        assert shmbell.join(address, attach=True).rank == 1


def test_a_join_waits_for_its_rank():
    address = new_address()
    with shmbell.join(address, 0, 2), shmbell.join(address, 1, 2) as holder:
        threading.Timer(0.05, holder.leave).start()
        assert shmbell.join(address, 1, 2, wait=True).rank == 1


@pytest.mark.parametrize("size", [0, 1, 512, 513, 1025, 100_000, 5 << 20, 80 << 20])
def test_messages_of_any_size(size):
    data = np.random.default_rng(size).bytes(size)

    def work(group):
        if group.rank == 0:
            group.send(1, data, tag=7)
            group.sendv(1, [data[:3], b"", memoryview(data)[3:]], tag=8)
            return
        assert fields(group.probe(tag=7)) == (0, 7, size)
        buffer = bytearray(size + 10)
        assert fields(group.recv_into(buffer, 0)) == (0, 7, size)
        assert buffer == data + bytes(10)
        got, status = group.recvfrom()
        assert got == data and status.tag == 8

    run_group(2, work)


class Tensor:
    """Has DLPack, and no buffer protocol."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


@pytest.mark.parametrize("wrap", [lambda values: values, Tensor])
def test_any_layout_is_sent_in_c_order(pair, wrap):
    values = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
    for view in values, values.T, values[:, ::-2, 1:], values[1, 2, 3, ...], values[:0]:
        pair[0].send(1, wrap(view))
        assert pair[1].recv() == view.tobytes()
    pair[0].send(1, array.array("h", range(24)))
    into = np.zeros_like(values)
    pair[1].recv_into(wrap(into))
    assert (into == values).all()


def test_a_bad_receive_consumes_nothing(pair):
    pair[0].send(1, b"12345678")
    with pytest.raises(TypeError, match="read-only"):
        pair[1].recv_into(b"12345678")
    with pytest.raises(ValueError, match="contiguous"):
        pair[1].recv_into(np.zeros(16)[::2])
    for objects in np.array([None]), np.zeros(1, [("x", "O")]):
        with pytest.raises(TypeError, match="Python objects"):
            pair[1].recv_into(objects)
    with pytest.raises(OSError, match="8 bytes") as short:
        pair[1].recv_into(bytearray(7))
    assert short.value.errno == errno.EMSGSIZE
    assert pair[1].recv_into(np.zeros(1, [("Odd", "i8")])).nbytes == 8


@pytest.mark.parametrize(
    ("arguments", "options", "error", "text"),
    [
        ((1, "text"), {}, TypeError, "not <class 'str'>"),
        ((None, b""), {}, TypeError, "to must not be None"),
        ((1.0, b""), {}, TypeError, "integer"),
        ((2, b""), {}, ValueError, "rank"),
        ((-1, b""), {}, ValueError, "to is -1"),
        ((1, b"", -1), {}, ValueError, "tag is -1"),
        ((1, b"", 2**64 - 1), {}, ValueError, "tag is"),
        ((1, b""), {"timeout": -1}, ValueError, "timeout is -1"),
        ((1, b""), {"timeout": float("nan")}, ValueError, "timeout is nan"),
        ((1, b""), {"source": 1}, TypeError, "unexpected keyword argument 'source'"),
        ((1, b""), {"to": 1}, TypeError, "multiple values for argument 'to'"),
        ((1,), {}, TypeError, "missing required argument 'data'"),
        ((1, b"", 0, 0, 0), {}, TypeError, "at most 4"),
    ],
)
def test_bad_arguments(pair, arguments, options, error, text):
    with pytest.raises(error, match=text):
        pair[0].send(*arguments, **options)


def test_timeouts(pair):
    with pytest.raises(BlockingIOError):
        pair[0].recv(timeout=0)
    began = time.monotonic()
    with pytest.raises(TimeoutError, match="after 70 ms"):
        pair[0].recv(timeout=0.07)
    assert time.monotonic() - began >= 0.07


def test_a_send_that_times_out_delivers_nothing(pair):
    for size in 2 << 20, 100 << 20:
        with pytest.raises(TimeoutError):
            pair[0].send(1, bytes(size), timeout=0.05)
    pair[0].send(1, b"next")
    assert pair[1].recv() == b"next"


def test_objects_keep_their_large_parts_out_of_the_pickle():
    large = np.arange(4 << 20, dtype=np.float32).reshape(2048, 2048)
    values = [None, "text", b"\0", {"a": large, "b": large.T, "c": np.arange(3), "d": large[::7]}]
    values[3]["e"] = large.tobytes()

    def work(group):
        if group.rank == 0:
            for value in values[:3]:
                group.send_object(1, value)
            tracemalloc.start()
            group.send_object(1, values[3], tag=4)
            assert tracemalloc.get_traced_memory()[1] < large.nbytes
            return
        assert [group.recv_object() for _ in range(3)] == values[:3]
        got, status = group.recvfrom_object(0)
        assert status.tag == 4
        assert got["e"] == values[3].pop("e")
        for name, value in values[3].items():
            assert (got[name] == value).all()
            assert got[name].flags.writeable and got[name].flags.aligned

    run_group(2, work)


def test_a_read_only_array_arrives_equal(pair):
    pair[0].send_object(1, np.frombuffer(b"x" * 5000, np.uint8))
    assert pair[1].recv_object().tobytes() == b"x" * 5000


def test_bytes_that_are_no_object(pair):
    for data in b"hello", bytes(100), b"\1\0\0\0" * 100:
        pair[0].send(1, data)
        with pytest.raises(pickle.UnpicklingError):
            pair[1].recv_object()


def test_requests(pair):
    first, second = bytearray(4), bytearray(1 << 20)
    requests = [pair[1].irecv(first, 0, 1), pair[1].irecv(second, tag=2)]
    assert not requests[0].test()
    with pytest.raises(TimeoutError):
        pair[1].wait_any(requests, timeout=0.01)
    with pytest.raises(BufferError):
        first.clear()
    sent = pair[0].isendv(1, [b"x" * 1000, b"y" * 500_000], 2)
    assert pair[1].wait_any(requests) == 1
    assert fields(requests[1].wait()) == fields(requests[1].wait()) == (0, 2, 501_000)
    assert sent.wait() is None and not sent.cancel()
    assert second[999:1001] == b"xy"
    assert requests[0].cancel()
    with pytest.raises(OSError, match="cancel") as cancelled:
        requests[0].wait()
    assert cancelled.value.errno == errno.ECANCELED
    first.clear()
    for others in [], [sent], [None]:
        with pytest.raises(ValueError, match="no request"):
            pair[1].wait_any(others)


def test_a_dropped_request_goes_on_and_then_frees_its_buffer(pair):
    data = np.full(8 << 20, 5, np.uint8)
    alive = weakref.ref(data)
    pair[0].isend(1, data)
    del data
    gc.collect()
    assert alive() is not None
    assert pair[1].recv() == b"\5" * (8 << 20)
    deadline = time.monotonic() + 20
    while alive() is not None and time.monotonic() < deadline:
        pair[0].irecv(bytearray()).cancel()
    assert alive() is None


def test_bells_and_memory():
    address = new_address()
    sizes = {"memory_bytes": 4096, "common_bytes": 8192}
    with shmbell.join(address, 0, 2, **sizes) as a, shmbell.join(address, 1, 2, **sizes) as b:
        a.memory(1)[:2] = b"hi"
        a.ring(1, 0b101)
        assert b.wait(0b011) == 1 and b.memory(1)[:2] == b"hi"
        assert b.wait() == 4 and len(b.memory()) == 8192
        b.ring(None)
        assert a.wait(timeout=5) == 1
    with shmbell.join() as alone, pytest.raises(ValueError, match="memory_bytes"):
        alone.memory(0)


CALLS = {
    "recv": lambda group: group.recv(),
    "recv from it": lambda group: group.recv(2),
    "send": lambda group: group.send(2, bytes(100 << 20)),
    "request": lambda group: group.irecv(bytearray(1), 2).wait(),
    "wait": lambda group: group.wait(),
    "take": lambda group: group.take(2),
    "barrier": lambda group: group.barrier(),
    "iallreduce": lambda group: group.iallreduce(np.zeros(9)).wait(),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_death_names_rank_and_pid(call):
    def work(group):
        pids = np.zeros(3, np.int64)
        group.allgather(np.array([os.getpid()]), pids)
        if group.rank == 2:
            time.sleep(0.05)
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(ConnectionResetError) as died:
            CALLS[call](group)
        for error in died.value, pickle.loads(pickle.dumps(died.value)):
            assert (type(error), error.rank, error.pid) == (shmbell.PeerDied, 2, pids[2])
        assert group.inspect(2)[0] == "died"
        group.shrink().barrier()

    run_group(3, work, killed=[2])


def _join_and_return(rank, address, late):
    global kept
    kept = shmbell.join(address, 1, 2)
    if late:
        threading.Timer(0.2, kept.send, (0, b"last")).start()
    else:
        kept.send(0, b"last")
    threading.Thread(target=kept.wait, daemon=True).start()


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_child_of_multiprocessing_leaves_at_its_exit(method, late):
    address = new_address()
    with shmbell.join(address, 0, 2) as group:
        run_processes(1, _join_and_return, address, late, method=method)
        assert group.recv(1) == b"last"
        with pytest.raises(shmbell.PeerLeft) as left:
            group.recv(1)
        assert left.value.rank == 1


def test_an_exit_is_a_leave_even_while_a_daemon_thread_waits():
    program = """if True:
        import shmbell, sys, threading, time
        group = shmbell.join(sys.argv[1], 1, 2)
        threading.Thread(target=group.recv, daemon=True).start()
        time.sleep(0.05)
        assert "numpy" not in sys.modules and "torch" not in sys.modules
    """
    address = new_address()
    with shmbell.join(address, 0, 2) as group:
        done = subprocess.run([sys.executable, "-c", program, address], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
        assert group.inspect(1)[0] == "left"


def test_an_exit_does_not_wait_for_a_daemon_thread_s_leave():
    program = """if True:
        import shmbell, threading, time
        group = shmbell.join()
        team = group.split(0)
        frame = group.borrow(200 << 20)  # which the leave takes long to copy
        threading.Thread(target=group.leave, daemon=True).start()
        while not group.closed:
            time.sleep(0.001)
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_dropping_a_group_leaves():
    address = new_address()
    with shmbell.join(address, 0, 2) as group:
        shmbell.join(address, 1, 2)
        assert group.inspect(1)[0] == "left"


def test_objects_come_only_from_the_calls(pair):
    for value in pair[0], pair[0].borrow(1), pair[0].ibarrier():
        for make in operator.call, object.__new__:
            with pytest.raises(TypeError):
                make(type(value))
        with pytest.raises(TypeError):
            copy.copy(value)
