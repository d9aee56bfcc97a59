# SPDX-License-Identifier: MIT
"""How the ranks of a process group find their region through PyTorch's store.

A store may outlive a run, so a key with a fixed name may be stale, and nothing fails because of
one. The other keys have a random part, and only a live rank of this run can have written them.

    hello/RANK            A rank's random ticket
    answer/TICKET         From rank 0: the address of the region that it has made
    refused/ADDRESS/RANK  Why that rank could not join
    failed/ADDRESS        From rank 0: why it gave up
"""

from __future__ import annotations

import contextlib
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator

from torch._C._distributed_c10d import Store

from .. import Group, PeerLeft, join

# After a refusal, rank 0 goes on for so many seconds, so that late ranks learn of it too.
_GRACE = 5.0


def check_alive(group: Group, rank: int) -> bool:
    """Says whether a rank is held, and raises if its holder has ended."""
    state, pid = group.inspect(rank)
    if state not in ("left", "died"):
        return state == "held"
    text = f"rank {rank} (pid {pid}) {state}"
    # It may have left because it saw a death first.
    for other in range(group.ranks) if state == "left" else ():
        state, pid = group.inspect(other)
        if state == "died":
            text += f", and rank {other} (pid {pid}) died"
    raise ConnectionError(text)


def _polls(deadline: float) -> Iterator[None]:
    """A store cannot wait for one of several keys, nor for a death."""
    pause = 0.0002
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
        yield


def _read(store: Store, key: str) -> str | None:
    return store.get(key).decode() if store.check([key]) else None


def _place() -> str:
    return f"user {os.geteuid()} on {socket.gethostname()}"


def _create(ranks: int, timeout: float) -> tuple[Group, str]:
    """A bare name would fail where the module's node is denied. Here one rank chooses for all."""
    name = f"torch-{uuid.uuid4().hex}"
    with contextlib.suppress(OSError):
        return join(f"kernel:{name}", 0, ranks, timeout=timeout), f"kernel:{name}"
    return join(f"memfd:{name}", 0, ranks, timeout=timeout), f"memfd:{name}"


def _admit(
    store: Store, group: Group, address: str, deadline: float, watch: Callable[[int], object]
) -> None:
    """Rank 0 answers the others until all have joined."""
    missing = set(range(1, group.ranks))
    answered: set[str] = set()
    refusal = None
    for _ in _polls(deadline):
        for rank in range(1, group.ranks):
            try:
                if check_alive(group, rank):
                    missing.discard(rank)
                if rank not in missing:
                    continue
                if reason := _read(store, f"refused/{address}/{rank}"):
                    missing.discard(rank)
                    refusal = refusal or reason
                    deadline = min(deadline, time.monotonic() + _GRACE)
                    continue
                watch(rank)
            except ConnectionError as error:
                raise ConnectionError(refusal or error) from None
            ticket = _read(store, f"hello/{rank}")
            if ticket and ticket not in answered:
                store.set(f"answer/{ticket}", f"{address} {_place()}")
                answered.add(ticket)
        if not missing or time.monotonic() >= deadline:
            break
    if refusal:
        raise ConnectionError(refusal)
    if missing:
        raise TimeoutError(f"timed out waiting for ranks {sorted(missing)}")


def _ask(
    store: Store, rank: int, ranks: int, deadline: float, watch: Callable[[int], object]
) -> tuple[Group, str]:
    """Any other rank asks for the region, and joins it."""
    ticket = uuid.uuid4().hex
    store.set(f"hello/{rank}", ticket)
    for _ in _polls(deadline):
        if answer := _read(store, f"answer/{ticket}"):
            break
        for other in range(ranks):
            watch(other)
    else:
        raise TimeoutError("timed out waiting for rank 0")
    address, place = answer.split(" ", 1)
    try:
        timeout = max(deadline - time.monotonic(), 1)
        return join(address, rank, ranks, attach=True, timeout=timeout), address
    except (OSError, ValueError, MemoryError) as error:
        reason = f"rank {rank} ({_place()}) cannot join rank 0 ({place}): {error}"
        if isinstance(error, FileNotFoundError):
            reason += (
                ". Unless rank 0 has ended, they differ in machine, user or network namespace,"
                " which all ranks of a group must share"
            )
        store.set(f"refused/{address}/{rank}", reason)
        raise ConnectionError(_read(store, f"failed/{address}") or reason) from error


def meet(
    store: Store, rank: int, ranks: int, timeout: float, watch: Callable[[int], object]
) -> Group:
    """Gives the group once all have joined. watch(rank) raises if that one will never come."""
    deadline = time.monotonic() + timeout
    group, address = _ask(store, rank, ranks, deadline, watch) if rank else _create(ranks, timeout)
    try:
        if rank == 0:
            _admit(store, group, address, deadline, watch)
        group.barrier(max(deadline - time.monotonic(), 1))
    except BaseException as error:
        reason = None
        with contextlib.suppress(RuntimeError):  # the store may have gone with its rank
            if rank == 0:
                store.set(f"failed/{address}", str(error))
            elif isinstance(error, PeerLeft):
                reason = _read(store, f"failed/{address}")
        group.leave()
        if reason:
            raise ConnectionError(reason) from None
        raise
    return group
