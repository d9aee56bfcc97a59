# SPDX-License-Identifier: MIT
"""A group's calls as coroutines. They wait on its descriptor, and take no thread."""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable
from typing import Any, TypeVar

from . import _group, _objects
from ._ext import Frame, Request, Status

__all__ = ["AsyncGroup"]

T = TypeVar("T")


class _Watch:
    """The coroutines that wait for a descriptor's next news. A join's teams all have the same."""

    def __init__(self, number: int) -> None:
        self.loop = asyncio.get_running_loop()
        self.waiters: set[asyncio.Future[None]] = set()
        self.number = number
        self.copy = os.dup(number)  # a leave closes the group's own under the loop's feet
        self.loop.add_reader(self.copy, self.end)
        _watches[number] = self

    def end(self) -> None:
        if _watches.get(self.number) is not self:
            return
        del _watches[self.number]
        self.loop.remove_reader(self.copy)
        os.close(self.copy)
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)


_watches: dict[int, _Watch] = {}


def _end_watches() -> None:
    for watch in list(_watches.values()):
        with contextlib.suppress(RuntimeError):  # its loop is closed
            watch.loop.call_soon_threadsafe(watch.end)


def _forget_watches() -> None:
    while _watches:
        os.close(_watches.popitem()[1].copy)


_group.after_leave.append(_end_watches)
os.register_at_fork(after_in_child=_forget_watches)


async def _news(group: _group.Group) -> None:
    number = group.fileno()
    watch = _watches.get(number)
    if watch and watch.loop.is_closed():
        os.close(_watches.pop(number).copy)
        watch = None
    if watch and watch.loop is not asyncio.get_running_loop():
        raise RuntimeError("another event loop is waiting for this group")
    watch = watch or _Watch(number)
    waiter = watch.loop.create_future()
    watch.waiters.add(waiter)
    try:
        if not group.arm():
            watch.loop.call_soon(watch.end)  # only one arm is told of the news, so all try again
        await waiter
    finally:
        watch.waiters.discard(waiter)
        if not watch.waiters:
            watch.end()


class AsyncGroup:
    """Has the group's calls that wait, without their timeouts. Cancelling one loses nothing."""

    def __init__(self, group: _group.Group) -> None:
        self.group = group

    async def _retry(self, call: Callable[..., T], *arguments: Any, **options: Any) -> T:
        while True:
            with contextlib.suppress(BlockingIOError):
                return call(*arguments, timeout=0, **options)
            await _news(self.group)

    async def result(self, request: Request) -> Status | None:
        """Wait for a request of the group, such as a collective. If cancelled, that goes on."""
        return await self._retry(request.wait)

    async def _sent(self, request: Request) -> None:
        try:
            await self.result(request)
        except asyncio.CancelledError:
            if not self.group.closed:
                request.cancel()
            raise

    async def send(self, to: int, data: Any, tag: int = 0) -> None:
        await self._sent(self.group.isend(to, data, tag))

    async def send_object(self, to: int, value: Any, tag: int = 0) -> None:
        await self._sent(self.group.isendv(to, _objects.dump(value), tag))

    async def recv_into(
        self, buffer: Any, source: int | None = None, tag: int | None = None
    ) -> Status:
        return await self._retry(self.group.recv_into, buffer, source, tag)

    async def recv(self, source: int | None = None, tag: int | None = None) -> bytearray:
        return await self._retry(self.group.recv, source, tag)

    async def recvfrom(
        self, source: int | None = None, tag: int | None = None
    ) -> tuple[bytearray, Status]:
        return await self._retry(self.group.recvfrom, source, tag)

    async def recv_object(self, source: int | None = None, tag: int | None = None) -> Any:
        return (await self.recvfrom_object(source, tag))[0]

    async def recvfrom_object(
        self, source: int | None = None, tag: int | None = None
    ) -> tuple[Any, Status]:
        return await self._retry(self.group.recvfrom_object, source, tag)

    async def wait(self, bells: int = 0xFFFFFFFF) -> int:
        return await self._retry(self.group.wait, bells)

    async def borrow(self, nbytes: int) -> Frame:
        return await self._retry(self.group.borrow, nbytes)

    async def publish(
        self, data: Any, to: int | None = None, tag: int = 0, nbytes: int | None = None
    ) -> int:
        return await self._retry(self.group.publish, data, to, tag, nbytes=nbytes)

    async def dispatch(
        self, data: Any, tag: int = 0, retry: bool = True, nbytes: int | None = None
    ) -> None:
        await self._retry(self.group.dispatch, data, tag, retry, nbytes=nbytes)

    async def take(self, source: int | None = None, subscription: int | None = None) -> Frame:
        return await self._retry(self.group.take, source, subscription)
