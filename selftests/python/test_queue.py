# SPDX-License-Identifier: MIT
"""shmbell.Queue in the place of multiprocessing.Queue."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import random
import resource
import signal
import sys
import threading
import time
from collections import deque
from queue import Empty, Full

import pytest
from queues import (
    KIB,
    METHODS,
    MIB,
    PATIENCE,
    asleep,
    echo,
    finish,
    memory_of,
    put_all,
    queue_files,
    run,
    running,
    until,
)

import shmbell


@pytest.fixture(params=[shmbell.Queue, multiprocessing.Queue], ids=["ours", "stock"])
def either(request):
    """A test that takes this also shows that what it expects is the stock queue's behaviour."""
    return request.param


def test_objects_keep_their_type_and_order(either):
    items = [None, 0, b"", b".", b"\0", "", "é", 1.5, bytearray(b"a"), (1, [2]), {"a": {3}}, int]
    queue = either()
    put_all(queue, items)
    got = [queue.get(timeout=PATIENCE) for _ in items]
    assert got == items
    assert list(map(type, got)) == list(map(type, items))


def test_maxsize_is_exact(either):
    queue = either(3)
    for count in range(3):
        assert (queue.qsize(), queue.full()) == (count, False)
        queue.put_nowait(bytes(count * 100 * KIB))
    assert (queue.qsize(), queue.full()) == (3, True)
    for arguments in [(False,), (False, 100), (True, 0), (True, -1), (True, 0.01)]:
        for item in (1, b"", bytes(MIB)):
            with pytest.raises(Full):
                queue.put(item, *arguments)
    assert queue.get() == b""
    queue.put(obj=1, block=True, timeout=None)
    assert queue.full()
    assert [queue.get() for _ in range(3)] == [bytes(100 * KIB), bytes(200 * KIB), 1]


def test_an_empty_queue_raises_after_the_timeout(either):
    queue = either(-1)
    assert queue.empty() and not queue.full()
    for arguments in [(False,), (False, 100), (True, 0), (True, -1)]:
        with pytest.raises(Empty):
            queue.get(*arguments)
    with pytest.raises(Empty):
        queue.get_nowait()
    start = time.monotonic()
    with pytest.raises(Empty):
        queue.get(block=True, timeout=0.1)
    assert time.monotonic() - start >= 0.1


def test_a_closed_queue_refuses_calls(either):
    queue = either()
    queue.put(1)
    queue.close()
    queue.close()
    queue.join_thread()
    queue.cancel_join_thread()
    assert queue.qsize() == 1
    with pytest.raises(ValueError, match="closed"):
        queue.put(2)
    with pytest.raises(ValueError, match="closed"):
        queue.get()


def test_only_a_new_process_can_be_sent_a_queue(either):
    with pytest.raises(RuntimeError, match="through inheritance"):
        pickle.dumps(either())


def test_a_connection_crosses(either):
    questions, answers = either(), either()
    ours, theirs = multiprocessing.Pipe()
    with running(echo, questions, answers):
        questions.put({"line": theirs})
        answers.get(timeout=PATIENCE)["line"].send("hello")
    assert ours.recv() == "hello"


def test_bad_arguments_are_named():
    queue = shmbell.Queue()
    with pytest.raises(TypeError):
        shmbell.Queue("many")
    with pytest.raises(TypeError, match="str"):
        queue.get(timeout="soon")
    with pytest.raises(ValueError, match="timeout"):
        queue.put(1, timeout=float("nan"))
    queue.put(1, timeout=float("inf"))
    assert queue.get(timeout=1e300) == 1


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


def test_a_failure_to_pickle_or_unpickle_takes_no_place():
    queue = shmbell.Queue(1)
    with pytest.raises(TypeError, match="pickle"):
        queue.put(threading.Lock())
    queue.put_nowait(Unloadable())
    with pytest.raises(Full):
        queue.put_nowait(threading.Lock())
    with pytest.raises(ValueError, match="no number"):
        queue.get()
    assert queue.empty()


def test_every_length_in_any_mix():
    chance = random.Random(1)
    edges = [0, 16 * KIB, 32 * KIB, 64 * KIB, 128 * KIB, MIB]
    source = chance.randbytes(MIB + 300)
    queue, model = shmbell.Queue(), deque()
    for _ in range(6000):
        if model and chance.random() < 0.5:
            got, expected = queue.get_nowait(), model.popleft()
            assert type(got) is type(expected) and got == expected
        else:
            start, length = chance.randrange(100), chance.choice(edges) + chance.randrange(-99, 99)
            data = source[start : start + abs(length)]
            model.append(chance.choice([data, bytearray(data), [data]]))
            queue.put(model[-1])
        assert queue.qsize() == len(model)


def test_an_unbounded_put_needs_no_consumer():
    queue = shmbell.Queue()
    run(lambda: [queue.put_nowait(number) for number in range(300_000)])
    assert queue.qsize() == 300_000
    assert all(queue.get_nowait() == number for number in range(300_000))


def test_items_outlive_a_killed_producer():
    def produce():
        put_all(queue, items)
        os.kill(os.getpid(), signal.SIGKILL)

    queue, items = shmbell.Queue(), ["short", os.urandom(3 * MIB)]
    run(produce, code=-signal.SIGKILL)
    assert [queue.get_nowait() for _ in items] == items


def test_processes_come_and_go_without_limit_and_in_order():
    queue = shmbell.Queue()
    for number in range(300):
        run(queue.put, (number, bytes(number % 2 * 20 * KIB)))
    queue.put(None)
    assert [item[0] for item in iter(queue.get_nowait, None)] == list(range(300))


@pytest.mark.parametrize("maxsize", [0, 1, 5])
def test_many_producers_and_consumers_with_threads(maxsize):
    def produce(name):
        put_all(queue, [(name, n, bytes(40 * KIB * (n % 50 == 0))) for n in range(1500)])

    def consume(_):
        results.put([item[:2] for item in iter(queue.get, None)])

    def in_threads(function, first):
        threads = [threading.Thread(target=function, args=(first + n,)) for n in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    queue, results = shmbell.Queue(maxsize), shmbell.Queue()
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(running(in_threads, consume, 0))
        for producer in [stack.enter_context(running(in_threads, produce, n)) for n in (0, 2, 4)]:
            finish(producer)
        put_all(queue, [None] * 6)
        shares = [results.get(timeout=PATIENCE) for _ in range(6)]
    everything = sorted(item for share in shares for item in share)
    assert everything == [(name, n) for name in range(6) for n in range(1500)]
    for share in shares:
        assert sorted(share, key=lambda item: item[0]) == sorted(share)


def test_a_get_that_is_under_way_outlasts_a_close():
    def in_the_extension():
        frame = sys._current_frames()[thread.ident]
        return (
            frame.f_code.co_qualname == "Queue.get" and frame.f_lineno > frame.f_code.co_firstlineno
        )

    queue, got = shmbell.Queue(), []
    thread = threading.Thread(target=lambda: got.append(queue.get(timeout=PATIENCE)))
    thread.start()
    until(in_the_extension)
    queue.put("last")
    queue.close()
    thread.join()
    assert got == ["last"]


@pytest.mark.parametrize("method", METHODS)
def test_as_an_argument_of_a_process(method, monkeypatch):
    for name, value in {"RANK": "3", "WORLD_SIZE": "4", "SHMBELL_ADDRESS": "no:such"}.items():
        monkeypatch.setenv(name, value)
    questions, answers = shmbell.Queue(1), shmbell.Queue()
    with running(echo, questions, answers, method=method) as process:
        put_all(questions, ["short", b"long" * MIB, None])
        finish(process)
    assert [answers.get_nowait(), answers.get_nowait()] == ["short", b"long" * MIB]


def remember(queue):
    global remembered
    remembered = queue


def put_remembered(item):
    remembered.put(item)


@pytest.mark.parametrize("method", METHODS)
def test_as_an_argument_of_a_pool_initializer(method):
    queue = shmbell.Queue()
    with multiprocessing.get_context(method).Pool(2, remember, (queue,), 2) as pool:
        pool.map(put_remembered, range(6), 1)
    assert sorted(queue.get_nowait() for _ in range(6)) == list(range(6))


def report_once_orphaned(queue, creator, line):
    until(lambda: not os.path.exists(f"/proc/{creator}"))
    line.send(queue.get_nowait())


def create_and_exit(method, line):
    queue = shmbell.Queue()
    queue.put("kept")
    arguments = (queue, os.getpid(), line)
    multiprocessing.get_context(method).Process(target=report_once_orphaned, args=arguments).start()
    os._exit(0)


@pytest.mark.parametrize("method", METHODS)
def test_the_creator_may_exit_before_a_child_has_started(method):
    reader, writer = multiprocessing.Pipe(duplex=False)
    with running(create_and_exit, method, writer, method="spawn") as creator:
        until(lambda: creator.exitcode == 0)
    assert reader.poll(PATIENCE)
    assert reader.recv() == "kept"


class Named(shmbell.Queue[int]):
    def __init__(self, name):
        super().__init__(1, ctx=multiprocessing.get_context())
        self.name = name

    def introduce(self):
        self.put(self.name)


def test_a_subclass_keeps_its_attributes():
    queue = Named("mine")
    run(queue.introduce, method="spawn")
    assert queue.full()
    assert queue.get_nowait() == "mine"


def test_queues_are_cheap_and_leave_nothing():
    gc.collect()
    files, fds, threads = queue_files(), len(os.listdir("/proc/self/fd")), threading.active_count()
    queues = [shmbell.Queue() for _ in range(100)]
    for queue in queues:
        queue.put(1)
        assert memory_of(queue) <= 64 * KIB
        assert os.fstat(queue._queue.fileno()).st_nlink == 0
        assert not os.get_inheritable(queue._queue.fileno())
    assert len(os.listdir("/proc/self/fd")) == fds + 100
    assert threading.active_count() == threads
    queue.close()
    del queues
    assert queue_files() == files


def test_the_memory_of_a_burst_goes_back():
    def idle():
        with contextlib.suppress(Empty):
            queue.get(timeout=0.1)
        return memory_of(queue) < MIB

    queue = shmbell.Queue()
    items = [bytes(4 * MIB)] * 30 + [bytes(KIB)] * 50_000
    put_all(queue, items)
    assert memory_of(queue) > 165 * MIB
    assert all(queue.get_nowait() == item for item in items)
    assert memory_of(queue) < 70 * MIB
    until(idle)


def test_a_lack_of_room_is_an_error_that_changes_nothing():
    def limited():
        queue = shmbell.Queue()
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 * MIB, 8 * MIB))
        with pytest.raises(OSError, match="too large"):
            queue.put(bytes(16 * MIB))
        queue.put(bytes(MIB))
        assert (queue.get(), queue.qsize()) == (bytes(MIB), 0)

    run(limited)


@pytest.mark.parametrize("call", ["get", "put"])
def test_waiting_sleeps(call):
    queue = shmbell.Queue(1)
    arguments = ()
    if call == "put":
        queue.put(1)
        arguments = (2,)
    before = resource.getrusage(resource.RUSAGE_THREAD)
    with pytest.raises((Empty, Full)):
        getattr(queue, call)(*arguments, timeout=0.7)
    after = resource.getrusage(resource.RUSAGE_THREAD)
    assert after.ru_nvcsw - before.ru_nvcsw < 10
    assert after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime < 0.1


def test_one_burst_wakes_all_the_sleepers_that_it_can_serve():
    """Each also wakes by itself twice a second, so many rounds are needed to tell."""

    def serve():
        while True:
            answers.put(questions.get())
            gate.wait()

    questions, answers, gate = shmbell.Queue(), shmbell.Queue(), multiprocessing.Barrier(5)
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(running(serve))
        deadline = time.monotonic() + PATIENCE
        for _ in range(150):
            time.sleep(0.002)
            put_all(questions, range(4))
            got = [answers.get(timeout=deadline - time.monotonic()) for _ in range(4)]
            assert sorted(got) == [0, 1, 2, 3]
            gate.wait()


@pytest.mark.parametrize("call", ["get", "put"])
def test_ctrl_c_ends_a_wait_and_loses_nothing(call):
    def wait():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            ready.put(True)
            queue.get() if call == "get" else queue.put(bytes(MIB))

    queue, ready = shmbell.Queue(1), shmbell.Queue()
    if call == "put":
        queue.put("only")
    with running(wait) as process:
        ready.get(timeout=PATIENCE)
        until(lambda: asleep(process.pid))
        os.kill(process.pid, signal.SIGINT)
        finish(process)
    if call == "get":
        queue.put_nowait("only")
    assert (queue.get_nowait(), queue.qsize()) == ("only", 0)


interrupts = []


def interrupt_once(data):
    if interrupts:
        signal.raise_signal(interrupts.pop())
    return data


class Interrupting:
    def __init__(self, data):
        self.data = data

    def __reduce__(self):
        return interrupt_once, (self.data,)


@pytest.mark.parametrize("length", [1, MIB])
@pytest.mark.parametrize("others", [[], ["second", "third"]])
def test_ctrl_c_while_unpickling_puts_the_item_back_in_front(length, others):
    def interrupted():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupts.append(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            queue.get()

    queue, data = shmbell.Queue(), os.urandom(length)
    put_all(queue, [Interrupting(data), *others])
    run(interrupted)
    queue.put(None)
    assert list(iter(queue.get_nowait, None)) == [data, *others]


def test_a_signal_during_a_long_copy_puts_the_item_back():
    def interrupted():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.002)
            queue.get()

    queue, data = shmbell.Queue(1), os.urandom(MIB) * 128
    queue.put(data)
    run(interrupted)
    assert queue.get_nowait() == data


def test_a_finalizer_may_use_a_queue_that_is_collected_with_it():
    class Owner:
        def __del__(self):
            self.queue.put("last")
            got.append(self.queue.get())

    got, queue = [], shmbell.Queue()
    owner = Owner()
    owner.queue, owner.cycle = queue, owner
    del queue, owner
    gc.collect()
    assert got == ["last"]


def test_a_signal_handler_may_use_the_queue_that_is_waited_for():
    def wait():
        signal.signal(signal.SIGALRM, lambda *_: queue.put("from the handler"))
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        assert queue.get() == "from the handler"

    queue = shmbell.Queue()
    run(wait)
