# SPDX-License-Identifier: MIT
"""Signals, threads and leaves that meet a waiting call."""

import contextlib
import os
import pickle
import random
import resource
import signal
import sys
import threading
import time

import numpy as np
import pytest
from ranks import new_address, run_group

import shmbell
from shmbell.aio import AsyncGroup


def full_queue(group):
    while True:
        group.publish(b"", to=1)


WAITS = {
    "recv": lambda group: group.recv(),
    "long recv": lambda group: group.recv_into(bytearray(8 << 20)),
    "probe": lambda group: group.probe(),
    "send": lambda group: group.send(1, bytes(2 << 20)),
    "long send": lambda group: group.send(1, bytes(100 << 20)),
    "request": lambda group: group.irecv(bytearray(1), tag=9).wait(),
    "wait_any": lambda group: group.wait_any([group.irecv(bytearray(1), tag=9)]),
    "wait": lambda group: group.wait(),
    "take": lambda group: group.take(),
    "publish": full_queue,
    "allreduce": lambda group: group.allreduce(np.zeros(1 << 20)),
    "split": lambda group: group.split(0),
    "split_machine": lambda group: group.split_machine(),
    "shrink": lambda group: group.shrink(),
}


@contextlib.contextmanager
def handler(number, function):
    previous = signal.signal(number, function)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(number, previous)


@contextlib.contextmanager
def soon(function, *arguments, seconds=0.1):
    timer = threading.Timer(seconds, function, arguments)
    with handler(signal.SIGINT, signal.default_int_handler):
        timer.start()
        try:
            yield
        finally:
            timer.join()


@pytest.mark.parametrize("on_another_thread", [False, True])
@pytest.mark.parametrize("name", WAITS)
def test_ctrl_c_ends_a_wait(pair, name, on_another_thread):
    send = signal.raise_signal if on_another_thread else lambda n: os.kill(os.getpid(), n)
    with pytest.raises(KeyboardInterrupt), soon(send, signal.SIGINT):
        WAITS[name](pair[0])
    with pytest.raises(TimeoutError):
        pair[0].wait(timeout=0.02)
    pair[0].send(1, b"next")
    assert pair[1].recv() == b"next"


def test_ctrl_c_ends_a_busy_wait_a_join_and_a_leave(monkeypatch):
    address, interrupt = new_address(), (os.kill, os.getpid(), signal.SIGINT)
    monkeypatch.setenv("SHMBELL_RANK", "0")
    monkeypatch.setenv("SHMBELL_RANKS", "2")
    group = shmbell.join(address, busy_poll=True, timeout=None)
    with pytest.raises(KeyboardInterrupt), soon(*interrupt):
        group.recv()
    with pytest.raises(KeyboardInterrupt), soon(*interrupt):
        shmbell.join(address, wait=True, timeout=None)
    group.ring(1)
    with pytest.raises(KeyboardInterrupt), soon(*interrupt):
        group.leave()
    assert shmbell.join(address, 1, 2).wait(timeout=20) == 1


class Alarm(Exception):
    pass


def test_a_signal_early_in_a_wait_is_not_missed(pair):
    def ring(*_):
        raise Alarm

    with handler(signal.SIGALRM, ring):
        for microseconds in range(1, 300, 3):
            with pytest.raises(Alarm):
                signal.setitimer(signal.ITIMER_REAL, microseconds / 1e6)
                pair[0].recv()


@pytest.mark.parametrize("size", [3 << 20, 96 << 20])
def test_long_calls_finish_under_a_hail_of_signals(size):
    data = np.random.default_rng(1).integers(0, 100, size, np.uint8)

    def work(group):
        with handler(signal.SIGALRM, lambda *_: None):
            signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
            if group.rank == 0:
                group.send(1, data)
            else:
                assert group.recv() == data.tobytes()
            total = data.copy()
            group.allreduce(total)
            assert (total == 2 * data).all()

    run_group(2, work)


def test_an_interrupted_receive_keeps_its_message():
    data = np.arange(32 << 20)

    def work(group):
        if group.rank == 0:
            return group.send(1, data)
        into, sender = np.zeros_like(data), group.inspect(0)[1]

        def interrupt_half_way():
            while not into[1]:
                pass
            os.kill(sender, signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGINT)

        got = []
        with pytest.raises(KeyboardInterrupt), soon(interrupt_half_way, seconds=0):
            got.extend(map(group.recv_into, [into]))  # Python runs no handler between these two
            time.sleep(60)
        os.kill(sender, signal.SIGCONT)
        if not got:
            into[:] = 0
            group.recv_into(into, timeout=60)
        assert (into == data).all()

    run_group(2, work)


def test_a_signal_leaves_other_threads_waiting(pair):
    got = []
    thread = threading.Thread(target=lambda: got.append(pair[0].recv(tag=1)))
    thread.start()
    with pytest.raises(KeyboardInterrupt), soon(os.kill, os.getpid(), signal.SIGINT):
        pair[0].wait()
    pair[1].send(0, b"late", 1)
    thread.join()
    assert got == [b"late"]


def test_a_wait_sleeps(pair):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    with pytest.raises(TimeoutError):
        pair[0].recv(timeout=1)
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw - before < 8


@pytest.mark.parametrize("by_handler", [False, True])
@pytest.mark.parametrize("name", WAITS)
def test_a_leave_ends_a_wait(pair, name, by_handler):
    leave = (signal.raise_signal, signal.SIGUSR1) if by_handler else (pair[0].leave,)
    with handler(signal.SIGUSR1, lambda *_: pair[0].leave()):
        with pytest.raises(ValueError, match="was left"), soon(*leave, seconds=0.05):
            WAITS[name](pair[0])
    assert pair[1].inspect(0)[0] == "left"


def test_leaving_a_team_leaves_its_parent_waiting():
    with shmbell.join() as group:
        team, got = group.split(0), []
        thread = threading.Thread(target=lambda: got.append(group.recv()))
        thread.start()
        with pytest.raises(ValueError, match="was left"), soon(team.leave):
            team.recv()
        group.send(0, b"still here")
        thread.join()
        assert got == [b"still here"]


def test_one_thread_at_a_time_has_a_request(pair):
    request = pair[0].irecv(bytearray(1))
    with handler(signal.SIGALRM, lambda *_: request.cancel()):
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(RuntimeError, match="waiting for the request"):
            request.wait()
    assert request.cancel()


def test_an_argument_that_leaves_the_group():
    class Leaver:
        def __index__(self):
            group.leave()
            return 0

    for name, *arguments in [
        ("send", 0, b"", Leaver()),
        ("isend", 0, b"", Leaver()),
        ("ring", 0, Leaver()),
        ("ibroadcast", b"", Leaver()),
        ("borrow", Leaver()),
        ("memory", Leaver()),
        ("publish", b"", None, Leaver()),
        ("subscribe", Leaver()),
        ("split", Leaver()),
        ("inspect", Leaver()),
    ]:
        group = shmbell.join()
        with pytest.raises(ValueError, match="was left"):
            getattr(group, name)(*arguments)


def test_threads_that_use_drop_and_leave_at_random():
    def meddle(seed, groups, kept, errors):
        choose = random.Random(seed).choice
        steps = [
            lambda group: kept.append(group.isend(0, np.ones(choose([1, 300_000])))),
            lambda group: kept.append(group.irecv(np.ones(300_000))),
            lambda group: kept.append(group.borrow(choose([9, 1 << 20]), 0.01).array()),
            lambda group: group.publish(choose([b"x", group.borrow(99, 0.01)]), 0, 0, 0.01),
            lambda group: kept.append(group.take(timeout=0.002).array()),
            lambda group: groups.append(group.split(0, timeout=0.01)),
            lambda group: group.send(0, np.ones(600_000), timeout=0.002),
            lambda group: group.recv(timeout=0.002),
            lambda group: group is groups[0] or group.leave(),
            lambda group: use(kept.pop(0)),
        ]
        for _ in range(150):
            try:
                choose(steps)(choose(groups))
            except (OSError, ValueError, IndexError):
                pass
            except Exception as error:
                errors.append(error)

    def use(thing):
        return thing.cancel() if isinstance(thing, shmbell.Request) else thing.sum()

    for seed in range(15):
        groups, kept, errors = [shmbell.join()], [], []
        threads = [
            threading.Thread(target=meddle, args=(4 * seed + index, groups, kept, errors))
            for index in range(4)
        ]
        for thread in threads:
            thread.start()
        time.sleep(seed / 200)
        groups[0].leave()
        for thread in threads:
            thread.join()
        assert not errors and all(group.closed for group in groups)
        assert all(thing.sum() >= 0 for thing in kept if isinstance(thing, np.ndarray))


class Interrupts:
    """Interrupts whoever unpickles it first."""

    armed = None

    def __reduce__(self):
        return self.load, ()

    @staticmethod
    def load():
        if Interrupts.armed:
            error, Interrupts.armed = Interrupts.armed, None
            raise error
        return "loaded"


@pytest.mark.parametrize(
    "receive", [shmbell.Group.recv_object, lambda group: AsyncGroup(group).recv_object().send(None)]
)
def test_ctrl_c_while_an_object_is_loaded_keeps_it(pair, receive):
    pair[0].send_object(1, Interrupts(), tag=1)
    pair[0].send(1, b"other", tag=2)
    for error in KeyboardInterrupt, SystemExit:
        Interrupts.armed = error
        with pytest.raises(error):
            receive(pair[1])
    assert pair[1].probe().tag == 1 and pair[1].recv(tag=2) == b"other"
    with pytest.raises(OSError, match="the buffer 1"):
        pair[1].recv_into(bytearray(1))
    data = bytearray(1000)
    assert pair[1].irecv(data, 0).wait().tag == 1
    assert pickle.loads(data) == "loaded"


@pytest.mark.parametrize(
    ("give", "get"),
    [
        (lambda group: group.send(1, b"x"), lambda group: group.recv(timeout=20) == b"x"),
        (
            lambda group: group.send(1, b"x"),
            lambda group: group.recv_into(bytearray(1), timeout=20),
        ),
        (lambda group: group.publish(b"x", 1), lambda group: bytes(group.take(timeout=20)) == b"x"),
        (lambda group: group.ring(1, 4), lambda group: group.wait(timeout=20) == 4),
    ],
)
def test_what_arrives_just_after_ctrl_c_is_kept(pair, give, get):
    def interrupt_and_give():
        signal.raise_signal(signal.SIGINT)
        give(pair[0])

    # The thread gets the GIL only once the call has released it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        with pytest.raises(KeyboardInterrupt), soon(interrupt_and_give, seconds=0.002):
            get(pair[1])
    finally:
        sys.setswitchinterval(interval)
    assert get(pair[1])
