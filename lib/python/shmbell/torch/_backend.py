# SPDX-License-Identifier: MIT
"""The classes that torch.distributed calls.

Each process group joins a group of its own. Teams would cost less, but a rank can be in only 32,
and all ranks of the parent would have to call, which PyTorch does not promise.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from . import _calls
from ._meet import check_alive, meet
from ._work import ERRORS, Link, Work, refuse

NAME = "shmbell"

_FIELDS = {"op": "reduceOp", "root": "rootRank", "timeout": "timeout"}
_ZERO = timedelta()


def _collective(
    start: Callable[..., _calls.Started], options: type, *short: str, depths: tuple[int, ...] = ()
) -> Callable[..., Work]:
    """The method for one of _calls, which takes its operands and then its options.

    It also has PyTorch's short form, in which each operand lacks its outer list and the options are
    given one by one, in the order of short. depths says how deep each operand's lists are.
    """
    call = start.__name__
    count = len(inspect.signature(start).parameters) - 2

    def lengthen(given: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        opts = named.pop("opts", None) or options()
        fields = dict(zip((*short, "timeout"), given[count:]))
        fields.update((name, named.pop(name)) for name in _FIELDS if name in named)
        for name, value in fields.items():
            if isinstance(value, options):
                opts = value
            elif value is not None:
                setattr(opts, _FIELDS[name], value)
        # The operands' names vary with the form and the version, but outputs always come first.
        names = sorted(named, key=lambda name: ("split" in name, not name.startswith("output")))
        operands = [*given[:count], *(named[name] for name in names)]
        if len(operands) != count:
            raise TypeError(f"{call} takes {count} operands and its options")
        if depths and isinstance(operands[depths.index(1)], Tensor):
            operands = [[operand] for operand in operands]
        return *operands, opts

    def method(self: _Methods, *given: Any, **named: Any) -> Work:
        if named or len(given) != count + 1 or type(given[-1]) is not options:
            given = lengthen(given, named)
        elif depths and type(given[depths.index(1)]) is not list:
            given = lengthen(given, named)
        link, timeout = self._link, given[-1].timeout
        try:
            started = start(link, *given)
        except ERRORS as error:
            raise link.failure(call, error) from error
        work = Work(link, call, *started, timeout.total_seconds() if timeout > _ZERO else None)
        link.add(work)
        return work

    return method


class _Methods:
    """What a process group and a backend have in common, under the names of 2.10 and of 2.14."""

    _link: Link

    broadcast = _collective(_calls.broadcast, c10d.BroadcastOptions, "root", depths=(1,))
    allreduce = _collective(_calls.all_reduce, c10d.AllreduceOptions, "op", depths=(1,))
    allreduce_sparse = allreduce
    allreduce_coalesced = _collective(_calls.all_reduce_coalesced, c10d.AllreduceCoalescedOptions)
    reduce = _collective(_calls.reduce, c10d.ReduceOptions, "root", "op", depths=(1,))
    allgather = _collective(_calls.all_gather, c10d.AllgatherOptions, depths=(2, 1))
    allgather_coalesced = _collective(_calls.all_gather_coalesced, c10d.AllgatherOptions)
    all_gather_single = _collective(_calls.all_gather_single, c10d.AllgatherOptions)
    _allgather_base = all_gather_single
    all_gather_single_coalesced = _collective(
        _calls.all_gather_single_coalesced, c10d.AllgatherOptions
    )
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather = _collective(_calls.gather, c10d.GatherOptions, "root", depths=(2, 1))
    gather_single = _collective(_calls.gather_single, c10d.GatherOptions)
    gather_into_tensor = gather_single
    scatter = _collective(_calls.scatter, c10d.ScatterOptions, "root", depths=(1, 2))
    reduce_scatter = _collective(
        _calls.reduce_scatter, c10d.ReduceScatterOptions, "op", depths=(1, 2)
    )
    reduce_scatter_single = _collective(_calls.reduce_scatter_single, c10d.ReduceScatterOptions)
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_single_coalesced = _collective(
        _calls.reduce_scatter_single_coalesced, c10d.ReduceScatterOptions
    )
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    all_to_all_single = _collective(_calls.all_to_all_single, c10d.AllToAllOptions)
    alltoall_base = all_to_all_single
    alltoall = _collective(_calls.all_to_all, c10d.AllToAllOptions)
    barrier = _collective(_calls.barrier, c10d.BarrierOptions)

    def _message(self, start: Callable[..., _calls.Started], *given: Any) -> Work:
        try:
            return Work(self._link, start.__name__, *start(self._link, *given))
        except ERRORS as error:
            raise self._link.failure(start.__name__, error) from error

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> Work:
        return self._message(_calls.send, tensors, dstRank, tag)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> Work:
        return self._message(_calls.recv, tensors, srcRank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> Work:
        return self._message(_calls.recv, tensors, None, tag)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        link = self._link
        timeout = getattr(timeout, "timeout", timeout)  # C++ passes its options
        seconds = link.timeout if timeout is None or timeout < _ZERO else timeout.total_seconds()
        try:
            _calls.monitored_barrier(link.group, seconds, wait_all_ranks)
        except ERRORS as error:
            failure = link.failure("monitored_barrier", error)
            link.leave("the process group was closed when monitored_barrier failed")
            raise failure from error

    def set_timeout(self, timeout: timedelta) -> None:
        self._link.timeout = timeout.total_seconds()

    def shutdown(self) -> None:
        self._link.close(finish=True)

    def abort(self) -> None:
        self._link.close("the process group was aborted")

    def getBackendName(self) -> str:
        return NAME

    def _get_sequence_number_for_group(self) -> int:
        return self._link.started

    def _set_sequence_number_for_group(self) -> None:
        """All ranks start at 0."""


class Backend(_Methods, c10d.Backend):
    """The CPU's part of a process group. PyTorch 2.10 does not let Python make one."""

    # PyTorch's own properties would call themselves without end.
    supports_splitting = supports_coalescing = supports_time_estimate = False
    supports_shrinking = supports_reconfigure = supports_window = False

    def __init__(self, link: Link) -> None:
        c10d.Backend.__init__(self, link.group.rank, link.group.ranks)
        self._link = link


class ProcessGroup(_Methods, dist.ProcessGroup):
    """Python calls this with no dispatcher between, and gets our Work and not a wrapper of it."""

    def __init__(self, store: c10d.Store, link: Link, backend: Backend | None) -> None:
        # In PyTorch 2.10, the constructor that takes a store refuses subclasses.
        place = link.group.rank, link.group.ranks
        dist.ProcessGroup.__init__(self, *((store, *place) if backend else place))
        self._link = link
        self._store = store
        self._backend = backend
        self._name = self._description = ""
        if backend:
            self._set_default_backend(self.BackendType.CUSTOM)
            self._register_backend(torch.device("cpu"), self.BackendType.CUSTOM, backend)

    # PyTorch looks for the CPU's backend, before it saves a checkpoint for example.
    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu")]

    def _get_backend(self, device: torch.device) -> Any:
        if self._backend or device.type != "cpu":
            return super()._get_backend(device)
        return self

    def get_group_store(self) -> c10d.Store:
        return self._store

    def split_group(self, *given: Any, **named: Any) -> NoReturn:
        raise refuse("split_group", "not supported; use new_group")

    # PyTorch keeps these in a group's backends, and it may have none.
    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def _hide_from_compiler(*classes: type) -> None:
    """torch.compile fails if it traces our methods, as it tries to after a graph break.

    torch.compiler.disable() would add seconds to the import, and a wrapper to each call.
    """
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for cls in classes:
        for member in vars(cls).values():
            if inspect.isfunction(function := getattr(member, "fget", member)):
                frames.set_code_exec_strategy(function.__code__, skip)


_hide_from_compiler(_Methods, ProcessGroup, Work)


def _watcher(members: list[int]) -> Callable[[int], object]:
    """The default group knows of a member's end before a new group has met."""
    world: Any = dist.group.WORLD
    if world is not None and torch.device("cpu") in world._device_types:
        world = world._get_backend(torch.device("cpu"))
    if not members or not isinstance(world, _Methods) or world._link.group.closed:
        return lambda rank: None
    return lambda rank: check_alive(world._link.group, members[rank])


def create(opts: Any, options: object) -> ProcessGroup | Backend:
    """What init_process_group() and new_group() call."""
    timeout = opts.timeout.total_seconds()
    watch = _watcher(opts.global_ranks_in_group)
    store = c10d.PrefixStore(NAME, opts.store)
    try:
        link = Link(meet(store, opts.group_rank, opts.group_size, timeout, watch), timeout)
    except ERRORS as error:
        raise refuse("forming a process group", error) from error
    try:
        backend = Backend(link)
    except TypeError:
        backend = None
    # With "cpu:shmbell,cuda:nccl", PyTorch's own process group must stay, to hold both.
    outer = getattr(opts, "process_group", None)
    if backend and outer and (outer.name() != "custom" or outer._device_types):
        return backend
    return ProcessGroup(opts.store, link, backend)
