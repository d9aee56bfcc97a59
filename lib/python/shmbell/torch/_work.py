# SPDX-License-Identifier: MIT
"""Calls that are under way, and the group that they run on.

A call starts its requests at once, in the caller's thread, which fixes their order. The library
advances them with no further call. Whoever waits for the Work collects them, and a thread of ours
does so only when somebody has asked for a future.
"""

from __future__ import annotations

import atexit
import os
import queue
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import profiler

from .. import Group
from .._ext import Request, Status

# What the library raises.
ERRORS = (OSError, ValueError, TypeError, BufferError, MemoryError)

# With fewer uncollected calls than this, a new one does not spend its caller's time on them.
_BACKLOG = 8


class _Callbacks(threading.local):
    inside = False  # whether this thread is running a future's callbacks


_callbacks = _Callbacks()


def refuse(call: str, reason: object) -> dist.DistBackendError:
    """A RuntimeError, since programs that were written for Gloo catch those."""
    return dist.DistBackendError(f"shmbell: {call}: {reason}")


class Link:
    """The library's group behind a process group, and what is under way on it."""

    def __init__(self, group: Group, timeout: float) -> None:
        self.group = group
        self.timeout = timeout
        self.started = 0  # collectives so far
        self.pending: dict[Work, None] = {}  # those not yet collected, oldest first
        self._pid = os.getpid()
        self._closed: str | None = None  # why
        self._queue: queue.SimpleQueue[Work | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # guards the next two
        self._collector: threading.Thread | None = None
        self._threads: list[threading.Thread] = []
        atexit.register(self.close)

    def failure(self, call: str, cause: BaseException) -> dist.DistBackendError:
        closed = self._closed and isinstance(cause, ValueError)
        error = refuse(call, self._closed if closed else str(cause) or repr(cause))
        error.__cause__ = cause
        return error

    def add(self, work: Work) -> None:
        """Notes a collective, and collects earlier ones that nobody may ever wait for."""
        self.started += 1
        for earlier in list(self.pending) if len(self.pending) >= _BACKLOG else ():
            if earlier.has_future or not earlier.is_completed():
                break
        self.pending[work] = None

    def collect_later(self, work: Work) -> None:
        """Collectives complete in order, so one thread serves them all.

        Messages do not, and a future's callback may block that thread until a collective of its
        own is complete. Each of those gets a thread.
        """
        with self._lock:
            if work not in self.pending or _callbacks.inside or self._closed:
                self._spawn(work.collect)
                return
            self._queue.put(work)
            self._collector = self._collector or self._spawn(self._collect_queue)

    def _spawn(self, target: Callable[[], object]) -> threading.Thread:
        thread = threading.Thread(target=target, name="shmbell-futures", daemon=True)
        thread.start()
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        return thread

    def _collect_queue(self) -> None:
        while work := self._queue.get():
            work.collect()
            del work  # or its tensors would live until the next one comes

    def leave(self, reason: str) -> None:
        """Fails what is under way and what follows, here and on the other ranks."""
        with self._lock:
            self._closed = self._closed or reason
            self._queue.put(None)
        self.group.leave()

    def close(self, reason: str = "the process group was destroyed", finish: bool = False) -> None:
        """Leaves, and ends our threads: one that is inside PyTorch at exit aborts the process."""
        atexit.unregister(self.close)
        if os.getpid() != self._pid:
            return
        try:
            for work in list(self.pending) if finish else ():
                work.collect()
        finally:
            self.leave(reason)
        # A callback holds a lock that those threads may be waiting for.
        for thread in () if _callbacks.inside else self._threads:
            thread.join()
        self.pending.clear()


class Work(dist.Work):
    """The requests of one call. Once they are complete, finish() puts the result in its place."""

    def __init__(
        self,
        link: Link,
        call: str,
        requests: list[Request],
        result: list[Tensor],
        finish: Callable[[], None] | None = None,
        timeout: float | None = None,
    ) -> None:
        super().__init__()
        self.has_future = False
        self._link = link
        self._call = call
        self._result = result
        self._timeout = timeout
        self._promises: list[torch.futures.Future[None]] = []
        # Guards the rest, and the requests, which only one thread at a time may use. A future's
        # callbacks run under it and may call wait().
        self._lock = threading.RLock()
        self._requests = requests
        self._finish = finish
        self._status: Status | None = None
        self._error: dist.DistBackendError | None = None
        self._done = False

    def _advance(self, patience: float | None) -> None:
        """Waits for so many seconds, or with None until the call's own timeout fails it."""
        link = self._link
        timeout = (self._timeout or link.timeout) if patience is None else patience
        try:
            for request in self._requests:
                self._status = request.wait(timeout)
        except (TimeoutError, BlockingIOError) as error:
            if patience is not None:
                return
            # Only leaving stops a collective from writing to its tensors later.
            self._error = refuse(self._call, f"Timed out after {timeout:g} s: {error}")
            self._error.__cause__ = error
            link.leave(f"the process group was closed when {self._call} timed out")
        except ERRORS as error:
            self._error = link.failure(self._call, error)
        if self._finish and not self._error:
            try:
                self._finish()
            except BaseException as error:
                self._error = link.failure(self._call, error)
                if not isinstance(error, Exception):
                    raise
        self._done = True
        self._finish = None
        link.pending.pop(self, None)

    def collect(self, patience: float | None = None) -> bool:
        """Says whether the call has ended, well or not, within so many seconds."""
        if patience is None:
            locked = self._lock.acquire()
        else:
            deadline = time.monotonic() + patience
            locked = self._lock.acquire(timeout=patience)
            patience = max(deadline - time.monotonic(), 0)
        if not locked:
            return False
        try:
            if self._done:
                pass
            elif profiler._is_profiler_enabled and patience != 0:
                with profiler.record_function(f"shmbell:{self._call}"):
                    self._advance(patience)
            else:
                self._advance(patience)
            if self._promises and self._done:
                self._keep_promises()
            return self._done
        finally:
            self._lock.release()

    def _keep_promises(self) -> None:
        outer, _callbacks.inside = _callbacks.inside, True
        try:
            while self._promises:
                self._promises.pop(0).set_result(None)
        finally:
            _callbacks.inside = outer

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A timeout that is given here ends only this wait."""
        patience = timeout.total_seconds() if timeout and timeout > timedelta() else None
        if not self.collect(patience):
            raise refuse(self._call, f"Timed out after {patience:g} s, and is still under way")
        if self._error:
            raise self._error
        return True

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        # C++ takes the exception of set_exception() for a value, so DDP would go on with unreduced
        # gradients. A callback that raises is the one way for Python to really fail a future.
        promise: torch.futures.Future[None] = torch.futures.Future()
        future = promise.then(lambda _: self.result())
        self.has_future = True
        self._promises.append(promise)
        if not (self._done and self.collect(0)):
            self._link.collect_later(self)
        return future

    def is_completed(self) -> bool:
        return self.collect(0)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        self.collect(0)
        return self._error

    def result(self) -> list[Tensor]:
        self.wait()
        return self._result

    def _source_rank(self) -> int:
        self.wait()
        if self._status is None:
            raise refuse(self._call, "only a receive has a source")
        return self._status.rank

    source_rank = _source_rank
