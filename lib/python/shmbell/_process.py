# SPDX-License-Identifier: MIT
"""Living in a Python process: Ctrl-C during calls that signals do not end, and the exit."""

from __future__ import annotations

import _thread
import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from . import _ext

T = TypeVar("T")

_finalizer: Any = None


def interruptibly(call: Callable[..., T], *arguments: Any) -> T:
    """Call on another thread, which goes on after Ctrl-C. Its result is then dropped."""
    if threading.current_thread() is not threading.main_thread():
        return call(*arguments)
    results: list[T] = []
    errors: list[BaseException] = []
    running = threading.Lock()

    def run(results: list[T]) -> None:
        try:
            results.append(call(*arguments))
        except BaseException as error:
            errors.append(error)
        finally:
            running.release()

    running.acquire()
    try:
        # No threading.Thread, whose finalizer would swallow a KeyboardInterrupt.
        _thread.start_new_thread(run, (results,))
    except RuntimeError:  # the interpreter is exiting, or has too many threads
        return call(*arguments)
    try:
        # A handler that runs on another thread does not end a wait for a lock.
        while not running.acquire(timeout=0.05):
            pass
        if errors:
            raise errors.pop()
        return results.pop()
    finally:
        del results  # or a traceback would keep a result that comes late


def _other_threads() -> list[threading.Thread]:
    own = threading.main_thread(), threading.current_thread()
    return [thread for thread in threading.enumerate() if not thread.daemon and thread not in own]


def _leave_after_threads() -> None:
    while threads := _other_threads():
        threads[0].join()
    _ext.leave_all()


def _leave_in_child() -> None:
    """multiprocessing runs this before it waits for the child's threads, which may use a group."""
    if _other_threads():
        threading.Thread(target=_leave_after_threads, name="shmbell", daemon=False).start()
    else:
        _ext.leave_all()


def leave_at_exit() -> None:
    """A forked child of multiprocessing skips atexit, and clears its parent's finalizers."""
    global _finalizer
    util = sys.modules.get("multiprocessing.util")
    if util and sys.modules["multiprocessing"].parent_process():
        if not (_finalizer and _finalizer[0] == os.getpid() and _finalizer[1].still_active()):
            _finalizer = os.getpid(), util.Finalize(None, _leave_in_child, exitpriority=-100)


atexit.register(_ext.leave_all)
