# SPDX-License-Identifier: MIT
"""How the ranks of a process group find each other through PyTorch's store.

Rank 0 first offers a region. If a rank is elsewhere and cannot join that, it offers a ucx: group
instead, and only then leaves the region, which makes those in it look at the offer again.

A store may outlive a run, so a key with a fixed name may be stale, and nothing fails because of
one. The other keys have a random part, and only a live rank of this run can have written them.

    hello/RANK         A rank's random ticket
    answer/TICKET      From rank 0: the meeting's random name
    MEETING/offer      From rank 0: what to join, or why it gave up
    MEETING/elsewhere  Why some rank needs the network
    MEETING/refused    Why some rank cannot take part
    MEETING/gone       How many ranks have given up, knowing why
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from typing import NamedTuple

from torch._C._distributed_c10d import Store

from .. import Group, PeerLeft, join
from . import _network

_REGION_RANKS = 256  # at most

# After a refusal, rank 0 goes on for so many seconds, so that late ranks learn of it too.
_GRACE = 5.0

# A rank that sees a death leaves. Another may hear of the death up to so many seconds after that.
_DEATH_LAG = 0.5

# Rank 0 listens before it offers, so a rank whose join takes longer is cut off from it.
_JOIN_SECONDS, _JOIN_SECONDS_EACH = 60.0, 0.1

_JOIN_ERRORS = (OSError, ValueError, MemoryError)


def check_alive(group: Group, rank: int) -> bool:
    """Says whether a rank is held, and raises if its holder has ended."""
    state, pid = group.inspect(rank)
    if state not in ("left", "died"):
        return state == "held"
    # It may have left because it saw a death first.
    deaths = _deaths(group) if state == "left" else ""
    raise ConnectionError(_ended(rank, state, pid) + deaths)


def _deaths(group: Group) -> str:
    """What to add to the report of a leave."""
    holders = enumerate(map(group.inspect, range(group.ranks)))
    return "".join(
        f", and {_ended(rank, state, pid)}" for rank, (state, pid) in holders if state == "died"
    )


def _ended(rank: int, state: str, pid: int) -> str:
    return f"rank {rank} (pid {pid}) {state}" if pid else f"rank {rank} {state}"


def _place() -> str:
    return f"user {os.geteuid()} on {socket.gethostname()}"


def _surroundings() -> str:
    """Equal for two processes that surely find the same regions."""
    parts = [_place()]
    with contextlib.suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        parts.append(boot.read())
        parts += (os.readlink(f"/proc/self/ns/{kind}") for kind in ("net", "mnt", "user"))
    return " ".join(parts)


class _Offer(NamedTuple):
    """A region, or a host and a port, or a failure. The rest describes rank 0."""

    region: str = ""
    host: str = ""
    port: int = 0
    failure: str = ""
    place: str = ""
    surroundings: str = ""


class _Refusal(ConnectionError):
    """The group cannot be formed, though all ranks live and can be told."""


class _Meeting:
    def __init__(
        self, store: Store, rank: int, ranks: int, timeout: float, watch: Callable[[int], object]
    ) -> None:
        self.store = store
        self.rank = rank
        self.ranks = ranks
        self.deadline = time.monotonic() + timeout
        self.watch = watch
        self.name = ""

    def polls(self, seconds: float = float("inf")) -> Iterator[None]:
        """A store cannot wait for one of several keys, nor for a death."""
        deadline = min(self.deadline, time.monotonic() + seconds)
        pause, longest = 0.0002, max(0.05, self.ranks / 4000)  # one server answers all ranks
        yield
        while time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(pause * 1.5, longest)
            yield

    def time_left(self) -> float:
        return max(self.deadline - time.monotonic(), 1)

    def read(self, key: str) -> str:
        return self.store.get(key).decode() if self.store.check([key]) else ""

    def blame_deaths(self, group: Group, error: BaseException) -> None:
        """If the error is a leave and a death has caused it, raises one that names both."""
        for _ in self.polls(_DEATH_LAG) if isinstance(error, PeerLeft) else ():
            if deaths := _deaths(group):
                raise ConnectionError(f"{error}{deaths}") from error

    def enter(self, address: str) -> Group:
        if address.startswith("ucx:"):
            _network.allow_descriptors(self.ranks)
        timeout = min(self.time_left(), _JOIN_SECONDS + _JOIN_SECONDS_EACH * self.ranks)
        return join(address, self.rank, self.ranks, attach=self.rank > 0, timeout=timeout)


class _Leader(_Meeting):
    """Rank 0."""

    def meet(self) -> Group:
        self.name = uuid.uuid4().hex
        self.answered: set[str] = set()
        self.offered: list[Group] = []
        try:
            if self.ranks > _REGION_RANKS:
                group = self.offer_network(f"a region holds only {_REGION_RANKS} ranks")
            else:
                group = self.offer_region()
                if reason := self.admit(group, f"{self.name}/elsewhere"):
                    region, group = group, self.offer_network(reason)
                    region.leave()
            self.admit(group)
            try:
                group.barrier(self.time_left())
            except PeerLeft as error:
                self.blame_deaths(group, error)
                raise
            return group
        except BaseException as error:
            self.give_up(error)
            raise

    def offer(self, offer: _Offer, group: Group | None = None) -> None:
        self.offered += [group] if group else []
        offer = offer._replace(place=_place(), surroundings=_surroundings())
        self.store.set(f"{self.name}/offer", json.dumps(offer))

    def offer_region(self) -> Group:
        """A bare name would fail where the module's node is denied. Here one chooses for all."""
        try:
            group = self.enter(address := f"kernel:torch-{self.name}")
        except OSError:
            try:
                group = self.enter(address := f"memfd:torch-{self.name}")
            except _JOIN_ERRORS as error:
                raise _Refusal(f"rank 0 ({_place()}) cannot make a region: {error}") from error
        self.offer(_Offer(region=address), group)
        return group

    def offer_network(self, reason: str) -> Group:
        try:
            ours, host = _network.choose_host(self.store)
            with _network.reserved_port(ours) as port:
                group = self.enter(_network.address(ours, port))
        except _JOIN_ERRORS as error:
            raise _Refusal(f"{reason}, and rank 0 cannot use the network: {error}") from error
        self.offer(_Offer(host=host, port=port), group)
        return group

    def answer(self, rank: int) -> None:
        ticket = self.read(f"hello/{rank}")
        if ticket and ticket not in self.answered:
            self.store.set(f"answer/{ticket}", self.name)
            self.answered.add(ticket)

    def admit(self, group: Group, unless: str = "") -> str:
        """Answers the others until all have joined. If the key unless is set, gives its text."""
        for _ in self.polls():
            missing = [rank for rank in range(1, self.ranks) if not check_alive(group, rank)]
            if not missing:
                return ""
            if reason := self.read(f"{self.name}/refused"):
                raise _Refusal(reason)
            if reason := unless and self.read(unless):
                return reason
            for rank in missing:
                self.watch(rank)
                self.answer(rank)
        raise TimeoutError(f"timed out waiting for ranks {missing}")

    def give_up(self, error: BaseException) -> None:
        with contextlib.suppress(RuntimeError):  # the store may have gone with its rank
            try:
                self.offer(_Offer(failure=str(error) or repr(error)))
            finally:
                for group in self.offered:
                    group.leave()
            for _ in self.polls(_GRACE) if isinstance(error, _Refusal) else ():
                if self.store.add(f"{self.name}/gone", 0) >= self.ranks - 1:
                    break
                for rank in range(1, self.ranks):
                    self.answer(rank)


class _Member(_Meeting):
    """Any other rank."""

    def meet(self) -> Group:
        ticket = uuid.uuid4().hex
        self.store.set(f"hello/{self.rank}", ticket)
        self.name = self.await_news(f"answer/{ticket}")
        text = ""
        while True:
            text = self.await_news(f"{self.name}/offer", text)
            offer = _Offer(*json.loads(text))
            if offer.failure:
                self.give_up()
                raise ConnectionError(offer.failure)
            if group := self.take(offer, text):
                return group

    def await_news(self, key: str, known: str = "") -> str:
        for _ in self.polls():
            if (text := self.read(key)) not in ("", known):
                return text
            for rank in range(self.ranks):
                self.watch(rank)
        raise TimeoutError("timed out waiting for rank 0")

    def is_withdrawn(self, text: str) -> bool:
        with contextlib.suppress(RuntimeError):  # the store may have gone with its rank
            return self.read(f"{self.name}/offer") != text
        return False

    def take(self, offer: _Offer, text: str) -> Group | None:
        """Gives the group once all are in it, or None if another offer has come or will."""
        try:
            group = self.enter(offer.region or _network.reach(self.store, offer.host, offer.port))
        except _JOIN_ERRORS as error:
            if not self.is_withdrawn(text):
                self.decline(offer, error)
            return None
        try:
            # Rank 0 may have left before we came, and a barrier would wait for its successor.
            if not self.is_withdrawn(text):
                group.barrier(self.time_left())
                return group
        except BaseException as error:
            if not isinstance(error, ConnectionError) or not self.is_withdrawn(text):
                with group:
                    self.blame_deaths(group, error)
                raise
        group.leave()
        return None

    def decline(self, offer: _Offer, error: Exception) -> None:
        ours, theirs = f"rank {self.rank} ({_place()})", f"rank 0 ({offer.place})"
        if offer.region and offer.surroundings != _surroundings():
            self.store.set(f"{self.name}/elsewhere", f"{ours} shares no memory with {theirs}")
            return
        reason = f"{ours} cannot join {theirs}: {error}"
        if not offer.region and "UCX" not in str(error):
            reason += ". If that is the wrong network, set GLOO_SOCKET_IFNAME"
        self.give_up(reason)
        raise ConnectionError(reason) from error

    def give_up(self, reason: str = "") -> None:
        with contextlib.suppress(RuntimeError):
            if reason:
                self.store.set(f"{self.name}/refused", reason)
            self.store.add(f"{self.name}/gone", 1)


def meet(
    store: Store, rank: int, ranks: int, timeout: float, watch: Callable[[int], object]
) -> Group:
    """Gives the group once all have joined. watch(rank) raises if that one will never come."""
    return (_Member if rank else _Leader)(store, rank, ranks, timeout, watch).meet()
