# SPDX-License-Identifier: MIT
"""A queue between processes, with the interface of multiprocessing.Queue."""

from __future__ import annotations

import pickle
import struct
import sys
from multiprocessing import context, reduction
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

from . import _ext, _objects

_T = TypeVar("_T")

_ARRAY_END = struct.Struct("<HB")
_ARRAY_MARK = 1  # what _objects.dump gives ends in a zero or a full stop

# What was registered with multiprocessing: connections, sockets, and all of PyTorch's tensors.
_reducers: dict[type, Any] = reduction.ForkingPickler._extra_reducers  # type: ignore[attr-defined]


def _is_private(value: Any) -> bool:
    """Whether this is PyTorch's data, which its own reducers would first move to /dev/shm."""
    torch = sys.modules.get("torch")
    if not torch:
        return False
    if isinstance(value, torch.Tensor):
        return value.layout is not torch.strided or not value.untyped_storage().is_shared()
    if isinstance(value, torch.TypedStorage):
        value = value._untyped_storage
    return isinstance(value, torch.UntypedStorage) and not value.is_shared()


def _reduce_array(numpy: Any, array: Any) -> Any:
    """NumPy's own pickle keeps an array read-only, and copies one with gaps several times."""
    if array.dtype.hasobject or (array.flags.writeable and array.flags.forc):
        return NotImplemented
    if not array.flags.forc or not array.nbytes:
        return array.copy().__reduce_ex__(5)
    # The same memory under the name of a writable array, which is only read.
    interface = {
        "version": 3,
        "typestr": "|u1",
        "shape": (array.nbytes,),
        "data": (array.__array_interface__["data"][0], False),
    }
    memory = numpy.asarray(SimpleNamespace(__array_interface__=interface, array=array))
    order = "C" if array.flags.c_contiguous else "F"
    return numpy.ndarray(array.shape, array.dtype, memory, order=order).__reduce_ex__(5)


class _Pickler(_objects.Pickler):
    def reducer_override(self, value: Any) -> Any:
        numpy = sys.modules.get("numpy")
        if numpy and type(value) is getattr(numpy, "ndarray", None):
            return _reduce_array(numpy, value)
        reducer = _reducers.get(type(value))
        if not reducer or _is_private(value):
            return super().reducer_override(value)
        return reducer(value)


def _dump(value: Any) -> list[Any]:
    """As _objects.dump. Pickling a small array would take longer than all else, so a plain one is
    its data, then its type and shape, and last the length of those and a mark.
    """
    if type(value) is getattr(sys.modules.get("numpy"), "ndarray", None):
        dtype = value.dtype
        if dtype.isbuiltin == 1 and dtype.kind in "biufc" and value.flags.c_contiguous:
            form = pickle.dumps((dtype.char, value.shape))
            return [value, form + _ARRAY_END.pack(len(form), _ARRAY_MARK)]
    return _objects.dump(value, _Pickler)


def _load(data: Any) -> Any:
    view = memoryview(data)
    if view[-1] != _ARRAY_MARK:
        return _objects.load(view)
    import numpy

    length, _ = _ARRAY_END.unpack(view[-_ARRAY_END.size :])
    dtype, shape = pickle.loads(view[-_ARRAY_END.size - length :])
    return numpy.ndarray(shape, dtype, data)


class Queue(Generic[_T]):
    """A first-in, first-out queue in shared memory, for at most maxsize items if that is above 0.

    Other processes get it by fork, or as an argument of a Process or of a Pool's initializer. It
    works under every start method, so ctx is ignored.
    """

    def __init__(self, maxsize: int = 0, *, ctx: object = None) -> None:
        self._open(-1, maxsize)

    def _open(self, fd: int, maxsize: int) -> None:
        self._maxsize = maxsize
        self._queue = _ext.Queue(fd, maxsize, _dump, _load)

    def __getstate__(self) -> dict[str, Any]:
        context.assert_spawning(self)
        return {**self.__dict__, "_queue": reduction.DupFd(self._queue.fileno())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        fd = state.pop("_queue").detach()
        self.__dict__.update(state)
        self._open(fd, self._maxsize)

    def __del__(self) -> None:
        # No close: the collector may call this before other finalizers, which still use the queue.
        if hasattr(self, "_queue"):
            self._queue.trim()

    def put(self, obj: _T, block: bool = True, timeout: float | None = None) -> None:
        """Copy obj into the queue. Raises queue.Full if there was no room in time."""
        self._queue.put(obj, block, timeout)

    def get(self, block: bool = True, timeout: float | None = None) -> _T:
        """Remove and give the oldest item. Raises queue.Empty if none came in time."""
        return self._queue.get(block, timeout)  # type: ignore[no-any-return]

    def put_nowait(self, obj: _T) -> None:
        self.put(obj, False)

    def get_nowait(self) -> _T:
        return self.get(False)

    def qsize(self) -> int:
        return self._queue.qsize()

    def empty(self) -> bool:
        return not self._queue.qsize()

    def full(self) -> bool:
        return 0 < self._maxsize <= self._queue.qsize()

    def close(self) -> None:
        """End this process's use of the queue. Calls that are under way go on."""
        self._queue.close()

    def join_thread(self) -> None:
        """Does nothing: an item is in the queue once its put has returned."""

    def cancel_join_thread(self) -> None:
        """Does nothing: a process never waits for the queue at its exit."""
