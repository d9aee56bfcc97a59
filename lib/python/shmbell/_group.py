# SPDX-License-Identifier: MIT
"""Joining, and what a group has beyond the extension's calls."""

from __future__ import annotations

import errno
import math
import operator
import os
import time
from collections.abc import Callable
from typing import Any, NoReturn, Self

from . import _ext, _objects, _process

ANY_RANK = -1
LOST_JOBS = -2

_ATTACH, _EXCLUSIVE, _SET_GID, _BUSY_POLL = 1, 2, 8, 16
_MAY_PASS = errno.ENOENT, errno.ENOMEDIUM, errno.EBUSY, errno.EUSERS

after_leave: list[Callable[[], None]] = []


class Group(_ext.Group):
    """A rank's handle on a region or a team. join() and split() make one."""

    _placed = False

    def send_object(self, to: int, value: Any, tag: int = 0, timeout: float | None = None) -> None:
        """Send whatever pickle can. Large arrays and tensors are not copied into the pickle."""
        self.sendv(to, _objects.dump(value), tag, timeout)

    def recv_object(
        self, source: int | None = None, tag: int | None = None, timeout: float | None = None
    ) -> Any:
        """Receive what send_object() sent. As with any pickle, the sender can run code here."""
        return self.recvfrom_object(source, tag, timeout)[0]

    def recvfrom_object(
        self, source: int | None = None, tag: int | None = None, timeout: float | None = None
    ) -> tuple[Any, _ext.Status]:
        """As recv_object(), with the message's Status."""
        got: list[tuple[bytearray, _ext.Status]] = []
        try:
            # Unlike an assignment, this lets no signal's handler run before the result is stored.
            got.extend(map(self.recvfrom, [source], [tag], [timeout]))
            return _objects.load(got[0][0]), got[0][1]
        except (KeyboardInterrupt, SystemExit):
            for data, status in got:
                self._keep(data, status.rank, status.tag, status.peer)
            raise

    def leave(self) -> None:
        """Give up the rank, with its teams. Other threads' waits on them end."""
        # A rank that its launcher placed may wait for one that it has rung.
        if self._placed and not self.closed:
            _process.interruptibly(super().leave)
        else:
            super().leave()
        for callback in after_leave:
            callback()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.leave()

    def __repr__(self) -> str:
        return f"<shmbell.Group, rank {self.rank} of {self.ranks}{', closed' * self.closed}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a group belongs to one process; pass its address, and join there")


def _number(name: str, value: int, bits: int, least: int = 0) -> int:
    if not least <= operator.index(value) < 1 << bits:
        raise ValueError(f"{name} is {value}, and must be from {least} to {(1 << bits) - 1}")
    return value


def join(
    address: str | None = None,
    rank: int | None = None,
    ranks: int | None = None,
    *,
    timeout: float | None = 10.0,
    attach: bool = False,
    exclusive: bool = False,
    wait: bool = False,
    busy_poll: bool = False,
    memory_bytes: int = 0,
    common_bytes: int = 0,
    store_bytes: int = 0,
    loan_bytes: int = 0,
    mode: int = 0,
    gid: int | None = None,
) -> Group:
    """Take a rank in the region at address, creating that if need be.

    By default the address is $SHMBELL_ADDRESS, and the launcher gives rank and ranks. With ranks
    or attach but no rank, it is any free one other than 0.
    """
    placed = ranks is None and not attach
    if placed and rank is not None:
        raise ValueError("a rank needs ranks, or attach=True")
    flags = (
        _ATTACH * bool(attach)
        | _EXCLUSIVE * bool(exclusive)
        | _BUSY_POLL * bool(busy_poll)
        | _SET_GID * (gid is not None)
    )
    settings = (
        address if address is None else os.fspath(address),
        flags,
        (0 if placed else ANY_RANK) if rank is None else _number("rank", rank, 31, ANY_RANK),
        0 if ranks is None else _number("ranks", ranks, 31, 1),
        _number("memory_bytes", memory_bytes, 64),
        _number("common_bytes", common_bytes, 64),
        _number("store_bytes", store_bytes, 64),
        _number("loan_bytes", loan_bytes, 64),
        _number("mode", mode, 32),
        _number("gid", gid or 0, 32),
    )
    _process.leave_at_exit()
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    left, pause = timeout, 0.001
    # Not SHMBELL_WAIT, which would go on after Ctrl-C, and take the rank when it comes free.
    while True:
        try:
            group = _process.interruptibly(Group._join, *settings, left)
        except OSError as error:
            if not wait or error.errno not in _MAY_PASS:
                raise
            left = deadline - time.monotonic() - pause
            if left <= 0:
                text = f"timed out after {timeout} s: {error.strerror}"
                raise TimeoutError(errno.ETIMEDOUT, text) from None
        else:
            group._placed = placed
            return group
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
