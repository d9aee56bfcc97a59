# SPDX-License-Identifier: MIT
"""shmbell.Queue among processes that are killed or stopped, or that write nonsense."""

import contextlib
import ctypes
import mmap
import os
import random
import signal
import struct
import time
from queue import Empty, Full

import pytest
from queues import KIB, PATIENCE, asleep, memory_of, put_all, run, running, until

import shmbell

LENGTHS = [16, 16, 16, 200, 5 * KIB, 15 * KIB, 17 * KIB, 300 * KIB]
SEED = int(os.environ.get("SHMBELL_TEST_SEED", "1"), 0)


def make(producer, number):
    """Every 8 bytes of an item name it."""
    return struct.pack("II", producer, number) * (LENGTHS[number % len(LENGTHS)] // 8)


def name_of(item):
    name = struct.unpack_from("II", item)
    assert item == make(*name)
    return name


def header_of(queue):
    """The file's first words, of which the very first says who has the lock.

    Python's mmap would close a second descriptor of the file, and so pass for this process's death.
    """
    function = ctypes.CDLL(None).mmap64
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    access = mmap.PROT_READ | mmap.PROT_WRITE
    address = function(None, 4 * KIB, access, mmap.MAP_SHARED, queue._queue.fileno(), 0)
    return (ctypes.c_uint64 * 512).from_address(address)


def fork(function, *arguments):
    pid = os.fork()
    if not pid:
        try:
            function(*arguments)
        finally:
            os._exit(1)
    return pid


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])


def stop_with_the_lock(pid, header, chance):
    """Only that process may be using the queue."""
    deadline = time.monotonic() + PATIENCE
    while True:
        time.sleep(chance.uniform(0, 0.0003))
        stop(pid)
        if header[0]:
            return
        os.kill(pid, signal.SIGCONT)
        assert time.monotonic() < deadline


def check_sound(queue, maxsize):
    """The empty queue has all its places, and loses the memory of the dead."""

    def idle():
        with contextlib.suppress(Empty):
            queue.get(timeout=0.1)
        return memory_of(queue) < 128 * KIB

    items = [make(0, number) for number in range(maxsize)]
    for item in items:
        queue.put_nowait(item)
    with pytest.raises(Full):
        queue.put_nowait(b"")
    assert [queue.get_nowait() for _ in items] == items
    until(idle)


def test_a_kill_under_the_lock_does_a_call_wholly_or_not_at_all():
    def churn(number):
        while True:
            while not queue.full():
                queue.put(make(1, number))
                number += 1
            for _ in range(chance.randrange(1, 13)):
                queue.get()

    chance, queue = random.Random(SEED), shmbell.Queue(12)
    header, undone = header_of(queue), 0
    for _ in range(250):
        pid = fork(churn, 0)
        try:
            stop_with_the_lock(pid, header, chance)
        finally:
            kill(pid)
        undone += bool(header[1])
        numbers = [name_of(queue.get_nowait())[1] for _ in range(queue.qsize())]
        assert numbers == list(range(numbers[0], numbers[-1] + 1)) if numbers else queue.empty()
    assert undone, "no kill fell between two writes"
    check_sound(queue, 12)


@pytest.mark.parametrize("maxsize", [1, 16])
def test_random_kills_wedge_nobody_and_lose_only_what_the_dead_had_got(maxsize):
    def produce(producer):
        for number in range(MOST):
            queue.put(make(producer, number))
            puts[producer] = number + 1
        signal.pause()

    def consume():
        latest = {}
        while True:
            producer, number = name_of(queue.get())
            assert number > latest.get(producer, -1)
            latest[producer] = number
            gets[producer * MOST + number] += 1

    def start(slot, name):
        return fork(produce, name) if slot < 3 else fork(consume)

    KILLS, MOST = 200, 50_000
    chance, queue = random.Random(SEED), shmbell.Queue(maxsize)
    puts = memoryview(mmap.mmap(-1, 4 * (KILLS + 6))).cast("I")
    gets = mmap.mmap(-1, (KILLS + 6) * MOST)
    pids, dead_consumers = [start(slot, slot) for slot in range(6)], 3
    try:
        for name in range(6, KILLS + 6):
            time.sleep(chance.uniform(0, 0.004))
            slot = chance.randrange(6)
            kill(pids.pop(slot))
            pids.insert(slot, start(slot, name))
            dead_consumers += slot >= 3
            if slot < 3 and name % 8 == 0:
                until(lambda name=name: puts[name] > maxsize)
    finally:
        for pid in pids:
            kill(pid)
    for _ in range(queue.qsize()):
        producer, number = name_of(queue.get_nowait())
        gets[producer * MOST + number] += 1
    lost = 0
    for producer, count in enumerate(puts):
        counts = gets[producer * MOST : producer * MOST + min(count + 1, MOST)]
        assert max(counts) <= 1
        lost += counts[:count].count(0)
    assert lost <= dead_consumers
    check_sound(queue, maxsize)


def test_a_sleeper_that_is_killed_as_it_is_woken_leaves_the_item_to_the_next():
    questions, answers = shmbell.Queue(), shmbell.Queue()
    with running(questions.get) as first:
        until(lambda: asleep(first.pid))
        with running(lambda: answers.put(questions.get())) as second:
            until(lambda: asleep(second.pid))
            first.kill()
            questions.put("item")
            assert answers.get(timeout=PATIENCE) == "item"


def test_timeouts_and_ctrl_c_hold_while_a_stopped_process_has_the_lock():
    def churn():
        while True:
            queue.put(bytes(8 * KIB))
            queue.get()

    def wait():
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            queue.get()
        with pytest.raises(Empty):
            queue.get(timeout=0.01)

    queue = shmbell.Queue()
    pid = fork(churn)
    try:
        stop_with_the_lock(pid, header_of(queue), random.Random(SEED))
        run(wait)
    finally:
        kill(pid)
    queue.put_nowait("after")
    assert [queue.get_nowait() for _ in range(queue.qsize())][-1] == "after"


def test_nonsense_in_the_file_is_at_worst_an_error():
    def spoil():
        chance, errors = random.Random(SEED), set()
        for _ in range(600):
            queue = shmbell.Queue()
            put_all(queue, [make(0, number) for number in range(16)])
            for _ in range(8):
                queue.get()
            words = header_of(queue)
            used = [index for index, word in enumerate(words) if word]
            for index in chance.sample(used, 4) + [chance.randrange(512)]:
                near = words[index] + chance.choice([-64, -8, -1, 1, 8, 64])
                words[index] = chance.choice(
                    [0, near, words[chance.choice(used)], chance.getrandbits(chance.randrange(65))]
                )
            for number in range(24):
                try:
                    queue.get_nowait() if number % 3 else queue.put_nowait(make(0, number))
                except Exception as error:
                    errors.add(str(error))
        assert any("damaged" in error for error in errors)

    run(spoil)
