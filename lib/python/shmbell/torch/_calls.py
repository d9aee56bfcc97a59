# SPDX-License-Identifier: MIT
"""PyTorch's collectives and messages, in terms of the library's requests.

Each function checks its arguments and starts its requests. It gives those, the tensors that will
hold the result, and what must be done to them once the requests are complete.
"""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from .. import Group
from .._ext import Request
from ._tensors import (
    all_apart,
    apart,
    assign,
    check,
    check_alike,
    dense,
    pack,
    raw,
    typed,
    unpacker,
    writable,
)
from ._work import Link

Finish: TypeAlias = Callable[[], None] | None
Started: TypeAlias = tuple[list[Request], list[Tensor], Finish]
Tensors: TypeAlias = Sequence[Tensor]

# The program's tags are below these.
_MONITOR_TAG = 1 << 32
_SPARSE_TAG = 1 << 33  # plus the collective's number

_SUM = ReduceOp.SUM

# The library's name for each operation, and how to apply it to several tensors of one rank.
_OPERATIONS: dict[Any, tuple[Any, Callable[[Tensor, Tensor], Tensor]]] = {
    ReduceOp.SUM: ("sum", torch.add),
    ReduceOp.AVG: ("average", torch.add),
    ReduceOp.PRODUCT: ("product", torch.mul),
    ReduceOp.MIN: ("min", torch.minimum),
    ReduceOp.MAX: ("max", torch.maximum),
    ReduceOp.BAND: ("and", torch.bitwise_and),
    ReduceOp.BOR: ("or", torch.bitwise_or),
    ReduceOp.BXOR: ("xor", torch.bitwise_xor),
}


def _operation(opts: Any, tensor: Tensor) -> Any:
    op = opts.reduceOp
    if op == _SUM:  # a tenth of a small all_reduce's time would go on the look-up
        return "sum"
    kind = op.op
    if (known := _OPERATIONS.get(kind)) is None:
        raise ValueError(f"ReduceOp.{kind.name} is not supported")
    name = known[0]
    if name != "average" and (
        tensor.is_complex() or tensor.is_floating_point() and name in ("and", "or", "xor")
    ):
        raise ValueError(f"Cannot use ReduceOp.{kind.name} with {tensor.dtype}")
    return name


def _only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"requires a single-element list, but got {len(items)} elements")
    return items[0]


def _first(tensors: Tensors) -> Tensor:
    if not tensors:
        raise ValueError("requires a non-empty tensor list")
    return tensors[0]


def _check_rank(group: Group, rank: int) -> int:
    if not 0 <= rank < group.ranks:
        raise ValueError(f"invalid rank {rank} in a group of {group.ranks}")
    return rank


def _check_count(tensors: Tensors, count: int) -> None:
    if len(tensors) != count:
        raise ValueError(f"requires a list of {count} tensors, but got {len(tensors)}")


def _check_whole(group: Group, whole: Tensor, part: Tensor) -> None:
    check(part)
    check_alike([whole], part, sizes=False)
    if whole.numel() != group.ranks * part.numel():
        raise ValueError(
            f"invalid tensor size: {whole.numel()} elements are not {group.ranks} times"
            f" {part.numel()}"
        )


def _uneven(sizes: list[int]) -> list[int] | None:
    """The even forms take one step less. Only for calls in which all ranks know all sizes."""
    return sizes if len(set(sizes)) > 1 else None


def _together(calls: Iterable[Started]) -> Started:
    requests, results, finishes = [], [], []
    for started, result, then in calls:
        requests += started
        results += result
        finishes += [then] if then else []

    def finish() -> None:
        for then in finishes:
            then()

    return requests, results, finish


def _to_all(tensors: Tensors, source: Tensor) -> Finish:
    def finish() -> None:
        for tensor in tensors:
            if tensor is not source:
                assign(tensor, source)

    return finish


def broadcast(link: Link, tensors: Tensors, opts: Any) -> Started:
    check_alike(tensors, _first(tensors))
    if not 0 <= opts.rootTensor < len(tensors):
        raise ValueError(f"invalid root tensor {opts.rootTensor}")
    root = _check_rank(link.group, opts.rootRank)
    data = dense(tensors[opts.rootTensor])
    # The root's own tensor is only read, so it may be an expanded one.
    skipped = opts.rootTensor if root == link.group.rank else None
    targets = [tensor for index, tensor in enumerate(tensors) if index != skipped]
    return [link.group.ibroadcast(raw(data), root)], list(tensors), _to_all(targets, data)


def all_reduce(link: Link, tensors: Tensors, opts: Any) -> Started:
    tensor = _first(tensors)
    operation = _operation(opts, tensor)
    if tensor.is_sparse:
        return _all_reduce_sparse(link, tensors, operation)
    if len(tensors) == 1:
        data, finish = writable(tensor)
    else:
        check_alike(tensors, tensor)
        combine = _OPERATIONS[opts.reduceOp.op][1]
        data = dense(functools.reduce(combine, map(Tensor.detach, tensors)))
        finish = _to_all(tensors, data)
    return [link.group.iallreduce(typed(data), None, operation)], list(tensors), finish


def _all_reduce_sparse(link: Link, tensors: Tensors, operation: str) -> Started:
    """By messages. A collective for the values would have to wait for one that tells their size."""
    if operation != "sum":
        raise ValueError("sparse tensors only work with ReduceOp.SUM")
    group, tag = link.group, _SPARSE_TAG + link.started
    mine = functools.reduce(torch.add, map(Tensor.detach, tensors)).coalesce()
    indices, values = dense(mine.indices()), dense(mine.values())
    form = hash((mine.sparse_dim(), *mine.shape, *str(mine.dtype).encode()))
    heads = torch.tensor([[len(values), form]] * group.ranks, device="cpu")
    others = [rank for rank in range(group.ranks) if rank != group.rank]
    requests = [group.irecv(raw(heads[rank]), rank, tag) for rank in others]
    sends = [
        group.isend(rank, raw(part), tag)
        for rank in others
        for part in (heads[group.rank], indices, values)
    ]

    def finish() -> None:
        parts = []
        for rank, (count, its_form) in enumerate(heads.tolist()):
            if its_form != form:
                raise ValueError(f"the sparse tensor of rank {rank} has another shape or type")
            pair = indices, values
            if rank != group.rank:
                pair = (
                    indices.new_empty(len(indices), count),
                    values.new_empty(count, *values.shape[1:]),
                )
                for part in pair:
                    group.recv_into(raw(part), rank, tag, link.timeout)
            parts.append(pair)
        for send in sends:
            send.wait(link.timeout)
        total = torch.sparse_coo_tensor(
            torch.cat([pair[0] for pair in parts], 1),
            torch.cat([pair[1] for pair in parts]),
            mine.shape,
            device="cpu",
            check_invariants=True,
        ).coalesce()
        for tensor in tensors:
            assign(tensor, total)

    return requests, list(tensors), finish


def all_reduce_coalesced(link: Link, tensors: Tensors, opts: Any) -> Started:
    check_alike(tensors, _first(tensors), sizes=False)
    operation = _operation(opts, tensors[0])
    return _together(
        ([link.group.iallreduce(typed(data), None, operation)], [tensor], _to_all([tensor], data))
        for tensor, data in zip(tensors, all_apart(tensors))
    )


def reduce(link: Link, tensors: Tensors, opts: Any) -> Started:
    tensor = _only(tensors)
    root = _check_rank(link.group, opts.rootRank)
    data, finish = writable(tensor)
    request = link.group.ireduce(typed(data), None, _operation(opts, tensor), root)
    return [request], [tensor], finish if root == link.group.rank else None


def all_gather(link: Link, lists: Sequence[Tensors], tensors: Tensors, opts: Any) -> Started:
    group = link.group
    check_alike(tensors, _first(tensors))
    if len(lists) != len(tensors):
        raise ValueError("requires as many output lists as input tensors")
    if len(tensors) > 1:
        return _together(_all_gather(group, outputs, tensors) for outputs in lists)
    return _all_gather(group, lists[0], tensors)


def _all_gather(group: Group, outputs: Tensors, tensors: Tensors) -> Started:
    """outputs has a place for each of tensors, for each rank."""
    each = len(tensors)
    _check_count(outputs, each * group.ranks)
    check_alike(outputs, tensors[0], sizes=each > 1)
    check_alike([outputs[each * group.rank]], tensors[0])
    flat, finish = unpacker(outputs)
    data = pack(tensors) if each > 1 else dense(tensors[0])
    sizes = _uneven([output.nbytes for output in outputs])
    return [group.iallgather(raw(data), raw(flat), sizes)], list(outputs), finish


def all_gather_coalesced(
    link: Link, lists: Sequence[Tensors], tensors: Tensors, opts: Any
) -> Started:
    """lists has one list for each rank."""
    _first(tensors)
    if len(lists) != link.group.ranks:
        raise ValueError(f"requires {link.group.ranks} output lists, one for each rank")
    for outputs in lists:
        _check_count(outputs, len(tensors))
        for output, tensor in zip(outputs, tensors):
            check_alike([output, tensor], tensor)
    requests, _, finish = _together(
        _all_gather(link.group, outputs, [tensor]) for outputs, tensor in zip(zip(*lists), tensors)
    )
    return requests, [output for outputs in lists for output in outputs], finish


def all_gather_single(link: Link, output: Tensor, tensor: Tensor, opts: Any) -> Started:
    group = link.group
    _check_whole(group, output, tensor)
    whole, finish = writable(output)
    data = apart(dense(tensor), whole, group.rank * tensor.nbytes)
    return [group.iallgather(raw(data), raw(whole))], [output], finish


def all_gather_single_coalesced(
    link: Link, outputs: Tensors, tensors: Tensors, opts: Any
) -> Started:
    _check_count(outputs, len(tensors))
    for output, tensor in zip(outputs, tensors):
        _check_whole(link.group, output, tensor)
    pairs = zip(outputs, all_apart(tensors, outputs))
    return _together(all_gather_single(link, *pair, opts) for pair in pairs)


def gather(link: Link, lists: Sequence[Tensors], tensors: Tensors, opts: Any) -> Started:
    group, data = link.group, dense(_only(tensors))
    root = _check_rank(group, opts.rootRank)
    if root != group.rank:
        return [group.igather(raw(data), None, root)], [], None
    outputs = _only(lists)
    _check_count(outputs, group.ranks)
    check_alike(outputs, data)
    flat, finish = unpacker(outputs)
    return [group.igather(raw(data), raw(flat), root)], list(outputs), finish


def gather_single(link: Link, output: Tensor, tensor: Tensor, opts: Any) -> Started:
    group = link.group
    if opts.rootRank != group.rank:
        return gather(link, [], [tensor], opts)
    _check_whole(group, output, tensor)
    whole, finish = writable(output)
    data = apart(dense(tensor), whole, group.rank * tensor.nbytes)
    return [group.igather(raw(data), raw(whole), group.rank)], [output], finish


def scatter(link: Link, outputs: Tensors, lists: Sequence[Tensors], opts: Any) -> Started:
    group = link.group
    root = _check_rank(group, opts.rootRank)
    mine, finish = writable(_only(outputs))
    data = None
    if root == group.rank:
        tensors = _only(lists)
        _check_count(tensors, group.ranks)
        check_alike(tensors, mine)
        data = raw(pack(tensors))
    return [group.iscatter(data, raw(mine), root)], list(outputs), finish


def reduce_scatter(link: Link, outputs: Tensors, lists: Sequence[Tensors], opts: Any) -> Started:
    group = link.group
    _check_count(outputs, len(lists))
    operation = _operation(opts, _first(outputs))
    for output, tensors in zip(outputs, lists):
        _check_count(tensors, group.ranks)
        check_alike(tensors, output, sizes=False)
        check_alike([output], tensors[group.rank])

    def start(output: Tensor, tensors: Tensors, data: Tensor) -> Started:
        mine, finish = writable(output)
        parts = 2 if mine.dtype is torch.complex32 else 1
        counts = _uneven([parts * tensor.numel() for tensor in tensors])
        request = group.ireduce_scatter(typed(data), typed(mine), operation, counts)
        return [request], [output], finish

    return _together(map(start, outputs, lists, [pack(tensors) for tensors in lists]))


def reduce_scatter_single(link: Link, output: Tensor, tensor: Tensor, opts: Any) -> Started:
    group = link.group
    _check_whole(group, tensor, output)
    mine, finish = writable(output)
    data = apart(dense(tensor), mine, -group.rank * mine.nbytes)
    request = group.ireduce_scatter(typed(data), typed(mine), _operation(opts, output))
    return [request], [output], finish


def reduce_scatter_single_coalesced(
    link: Link, outputs: Tensors, tensors: Tensors, opts: Any
) -> Started:
    _check_count(outputs, len(tensors))
    for output, tensor in zip(outputs, tensors):
        _check_whole(link.group, tensor, output)
    pairs = zip(outputs, all_apart(tensors, outputs))
    return _together(reduce_scatter_single(link, *pair, opts) for pair in pairs)


def _split_bytes(tensor: Tensor, rows: Sequence[int], ranks: int) -> list[int]:
    total = len(tensor)
    if not rows:
        if total % ranks:
            raise ValueError(f"a tensor's dim 0 of {total} does not divide into {ranks} parts")
        rows = [total // ranks] * ranks
    if len(rows) != ranks or sum(rows) != total or min(rows) < 0:
        raise ValueError(f"{list(rows)} does not split a dim 0 of {total} among {ranks} ranks")
    row = math.prod(tensor.shape[1:]) * tensor.element_size()
    return [count * row for count in rows]


def all_to_all_single(
    link: Link,
    output: Tensor,
    tensor: Tensor,
    output_rows: Sequence[int],
    rows: Sequence[int],
    opts: Any,
) -> Started:
    """Always the uneven form, since no rank knows whether another's parts are even."""
    group = link.group
    check_alike([output, tensor], tensor, sizes=False)
    sizes = _split_bytes(tensor, rows, group.ranks)
    output_sizes = _split_bytes(output, output_rows, group.ranks)
    mine, finish = writable(output)
    data = apart(dense(tensor), mine)
    return [group.ialltoall(raw(data), raw(mine), sizes, output_sizes)], [output], finish


def all_to_all(link: Link, outputs: Tensors, tensors: Tensors, opts: Any) -> Started:
    group = link.group
    _check_count(tensors, group.ranks)
    _check_count(outputs, group.ranks)
    check_alike([*tensors, *outputs], tensors[0], sizes=False)
    flat, finish = unpacker(outputs)
    sizes = [tensor.nbytes for tensor in tensors], [output.nbytes for output in outputs]
    return [group.ialltoall(raw(pack(tensors)), raw(flat), *sizes)], list(outputs), finish


def barrier(link: Link, opts: Any) -> Started:
    """As with Gloo, the results of all earlier collectives are in place after it."""
    earlier = list(link.pending)

    def finish() -> None:
        for work in earlier:
            work.collect()

    return [link.group.ibarrier()], [], finish


def _check_tag(tag: int) -> int:
    if not 0 <= tag < _MONITOR_TAG:
        raise ValueError(f"a tag must be nonnegative and have 32 bits, but got {tag}")
    return tag


def send(link: Link, tensors: Tensors, to: int, tag: int) -> Started:
    data = raw(dense(_only(tensors)))
    return [link.group.isend(_check_rank(link.group, to), data, _check_tag(tag))], [], None


def recv(link: Link, tensors: Tensors, source: int | None, tag: int) -> Started:
    if source is not None:
        _check_rank(link.group, source)
    mine, finish = writable(_only(tensors))
    return [link.group.irecv(raw(mine), source, _check_tag(tag))], list(tensors), finish


def monitored_barrier(group: Group, timeout: float, wait_all_ranks: bool) -> None:
    """Rank 0 hears from each rank, and then answers. The words of its errors are Gloo's."""
    if group.rank:
        try:
            group.send(0, b"", _MONITOR_TAG, timeout)
            group.recv(0, _MONITOR_TAG, timeout)
        except OSError as error:
            raise ConnectionError(
                f"Rank {group.rank} successfully reached monitoredBarrier, but received errors"
                f" while waiting for send/recv from rank 0: {error}"
            ) from error
        return
    deadline = time.monotonic() + timeout
    failures = {}
    for rank in range(1, group.ranks):
        try:
            group.recv(rank, _MONITOR_TAG, max(deadline - time.monotonic(), 0))
        except OSError as error:
            if not timeout and isinstance(error, BlockingIOError):
                raise TimeoutError("Rank 0 timed out in monitoredBarrier after 0 ms") from error
            failures[str(rank)] = error
            if not wait_all_ranks:
                break
    if failures:
        cause = next(iter(failures.values()))
        raise ConnectionError(
            f"{'Ranks' if wait_all_ranks else 'Rank'} {', '.join(failures)} failed to pass"
            f" monitoredBarrier in {timeout * 1000:.0f} ms: {cause}"
        ) from cause
    for rank in range(1, group.ranks):
        group.send(rank, b"", _MONITOR_TAG, timeout)
