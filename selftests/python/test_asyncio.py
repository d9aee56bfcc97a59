# SPDX-License-Identifier: MIT
"""Coroutines."""

import asyncio
import contextlib
import os
import signal
import time

import numpy as np
import pytest
from ranks import run_group

import shmbell
from shmbell.aio import AsyncGroup


def run_async(count, work, **options):
    return run_group(count, lambda group: asyncio.run(work(AsyncGroup(group))), **options)


@pytest.mark.parametrize("size", [8, 100_000, 200 << 20])
def test_crossed_messages(size):
    async def work(group):
        other = 1 - group.group.rank
        _, got = await asyncio.gather(group.send(other, bytes([other]) * size), group.recv(other))
        assert got == bytes([1 - other]) * size
        await group.result(group.group.ibarrier())

    run_async(2, work)


def test_many_coroutines_on_a_group_and_its_team():
    async def echo(group, tag):
        other = 1 - group.group.rank
        for turn in range(50):
            await group.send_object(other, (tag, turn), tag)
            assert await group.recv_object(tag=tag) == (tag, turn)

    async def reduce(group):
        for _ in range(20):
            data = np.ones(100_000)
            await group.result(group.group.iallreduce(data))
            assert (data == 2).all()

    async def work(group):
        team = AsyncGroup(group.group.split(0))
        echoes = [echo(each, tag) for each in (group, team) for tag in range(10)]
        await asyncio.gather(reduce(group), reduce(team), *echoes)

    run_async(2, work)


def test_bells_and_frames(pair):
    async def main():
        a, b = map(AsyncGroup, pair)
        pair[1].subscribe(depth=1)

        async def produce():
            for index in range(20):
                buffer = await a.borrow(1)
                buffer.array()[:] = index
                await a.publish(buffer)
            await a.dispatch(b"job")
            pair[0].ring(1, 4)

        async def consume():
            assert [bytes(await b.take())[0] for _ in range(20)] == list(range(20))
            assert bytes(await b.take(subscription=pair[1].serve())) == b"job"

        assert (await asyncio.gather(b.wait(), consume(), produce()))[0] == 4

    asyncio.run(main())


def test_cancelling_loses_nothing():
    data = np.arange(4 << 20)

    async def work(group):
        if group.group.rank == 0:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(group.send(1, bytes(100 << 20)), 0.02)
            group.group.ring(1)
            return await group.send(1, data)
        time.sleep(0.01)
        await group.wait()
        into = np.zeros_like(data)
        while True:
            task = asyncio.ensure_future(group.recv_into(into))
            await asyncio.sleep(0.0005)
            if not task.cancel():
                break
            into[:] = 0
        assert task.result().nbytes == data.nbytes and (into == data).all()

    run_async(2, work)


def test_a_death_is_raised():
    async def work(group):
        if group.group.rank == 1:
            await group.wait()
            os.kill(os.getpid(), signal.SIGKILL)
        asyncio.get_running_loop().call_later(0.05, group.group.ring, 1)
        with pytest.raises(shmbell.PeerDied):
            await group.recv()

    run_async(2, work, killed=[1])


def descriptors_like(number):
    kind, count = os.readlink(f"/proc/self/fd/{number}"), 0
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            count += os.readlink(f"/proc/self/fd/{name}") == kind
    return count


def test_a_waiting_loop_sleeps_and_a_leave_ends_it(pair):
    async def main():
        descriptors, began = descriptors_like(pair[0].fileno()), time.thread_time()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(AsyncGroup(pair[0]).recv(), 0.5)
        assert time.thread_time() - began < 0.1
        assert descriptors_like(pair[0].fileno()) == descriptors
        asyncio.get_running_loop().call_later(0.05, pair[0].leave)
        with pytest.raises(ValueError, match="was left"):
            await AsyncGroup(pair[0]).recv()

    asyncio.run(main())
