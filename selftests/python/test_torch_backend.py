# SPDX-License-Identifier: MIT
"""The collectives and messages of the backend of torch.distributed."""

import functools
import multiprocessing
import time
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from torch.multiprocessing.reductions import StorageWeakRef
from torch_ranks import run_job, same

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

RANKS = 3
ALL = range(RANKS)
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
ARITHMETIC = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}
LAYOUTS = {
    "contiguous": torch.clone,
    "transposed": lambda tensor: tensor.t().contiguous().t(),
    "strided": lambda tensor: torch.stack([tensor, tensor], -1)[..., 0],
}
MEMBERS = []  # test_torch_machines.py runs these too


def in_each_rank(function):
    MEMBERS.append(function)

    def test():
        run_job(RANKS, function)

    return test


def data(seed, dtype=torch.float32, shape=(6, 5)):
    """Small whole numbers, whose sums and products are exact in every type."""
    generator = torch.Generator().manual_seed(seed)
    real, imaginary = torch.randint(0, 5, (2, *shape), generator=generator)
    return (real + 1j * imaginary if dtype.is_complex else real).to(dtype)


def check_reductions(rank, op, combine, make, lay=torch.clone):
    expected = combine([make(other) for other in ALL])
    mine = lay(make(rank))
    dist.all_reduce(mine, op)
    same(mine, expected)

    mine = lay(make(rank))
    dist.reduce(mine, 1, op)
    same(mine, expected if rank == 1 else make(rank))

    for listed in (False, True):
        whole = lay(make(rank))
        part = lay(torch.zeros_like(expected.tensor_split(RANKS)[rank]))
        if listed:
            dist.reduce_scatter(part, list(whole.tensor_split(RANKS)), op)
        else:
            dist.reduce_scatter_tensor(part, whole, op)
        same(part, expected.tensor_split(RANKS)[rank])
        same(whole, make(rank))


def check_moves(rank, make, lay=torch.clone):
    everyone = [make(other) for other in ALL]

    def blank():
        return lay(torch.zeros_like(make(0)))

    mine = lay(make(rank))
    dist.broadcast(mine, 2)
    same(mine, everyone[2])

    outputs = [blank() for _ in ALL]
    dist.all_gather(outputs, lay(make(rank)))
    same(outputs, everyone)

    whole = lay(torch.zeros_like(torch.cat(everyone)))
    dist.all_gather_into_tensor(whole, lay(make(rank)))
    same(whole, torch.cat(everyone))

    outputs = [blank() for _ in ALL] if rank == 1 else None
    dist.gather(lay(make(rank)), outputs, 1)
    same(outputs, everyone if rank == 1 else None)

    if hasattr(dist, "gather_single"):
        whole = lay(torch.zeros_like(torch.cat(everyone))) if rank == 1 else None
        dist.gather_single(lay(make(rank)), whole, 1)
        same(whole, torch.cat(everyone) if rank == 1 else None)

    mine = blank()
    dist.scatter(mine, [lay(tensor) for tensor in everyone] if rank == 1 else None, 1)
    same(mine, everyone[rank])

    outputs = [blank() for _ in ALL]
    dist.all_to_all(outputs, [lay(make(10 * rank + to)) for to in ALL])
    same(outputs, [make(10 * source + rank) for source in ALL])

    mine = blank()
    dist.all_to_all_single(mine, lay(make(rank)))
    same(mine, torch.cat([tensor.tensor_split(RANKS)[rank] for tensor in everyone]))

    mine = blank()
    send = dist.isend(lay(make(rank)), (rank + 1) % RANKS)
    dist.recv(mine, (rank - 1) % RANKS)
    send.wait()
    same(mine, everyone[rank - 1])


def add_up(tensors):
    return functools.reduce(torch.add, tensors)


@in_each_rank
def test_every_operation_on_every_type(rank):
    for dtype in FLOATS + INTEGERS + COMPLEX:
        make = functools.partial(data, dtype=dtype)
        operations = ARITHMETIC | (BITWISE if dtype in INTEGERS else {})
        for op, combine in operations.items():
            if op == ReduceOp.SUM or not dtype.is_complex:
                check_reductions(rank, op, functools.partial(functools.reduce, combine), make)
        if dtype not in INTEGERS:
            check_reductions(
                rank,
                ReduceOp.AVG,
                lambda tensors: (add_up(tensors).to(torch.complex128) / RANKS).to(tensors[0].dtype),
                lambda seed, make=make: RANKS * make(seed),
            )
        check_moves(rank, make)


@in_each_rank
def test_layouts_and_sizes(rank):
    for lay in LAYOUTS.values():
        for shape in [(6, 5), (0, 5), (6, 0), (300, 1001)]:
            make = functools.partial(data, shape=shape)
            check_reductions(rank, ReduceOp.SUM, add_up, make, lay)
            check_moves(rank, make, lay)


@in_each_rank
def test_unusual_tensors(rank):
    total = add_up([data(other) for other in ALL])
    scalar = torch.tensor(rank)
    dist.all_reduce(scalar)
    assert scalar == sum(ALL)

    for lay in LAYOUTS.values():
        parameter = torch.nn.Parameter(lay(data(rank)))
        dist.all_reduce(parameter)
        same(parameter.detach(), total)
        with torch.inference_mode():
            inferred = lay(data(rank))
            future = dist.all_reduce(inferred, async_op=True).get_future()
        same(future.wait(), [total])

    whole = torch.zeros(RANKS * 6, 5, dtype=torch.complex64)
    dist.group.WORLD._allgather_base(whole, data(rank, torch.complex64).conj()).wait()
    same(whole, torch.cat([data(other, torch.complex64).conj() for other in ALL]))

    expanded = torch.ones(1).expand(4) if rank == 0 else torch.zeros(4)
    dist.broadcast(expanded, 0)
    same(expanded, torch.ones(4))

    small = data(rank).to(torch.float8_e4m3fn)
    dist.broadcast(small, 1)
    same(small.float(), data(1))

    # This wrapper has no memory of its own.
    wrapper = functional.all_reduce(data(rank), "sum", dist.group.WORLD)
    dist.all_reduce(wrapper)
    same(wrapper + 0, RANKS * total)


@in_each_rank
def test_overlapping_operands(rank):
    everyone = [data(other) for other in ALL]
    for place in (rank, 0, 2):
        whole = torch.zeros(RANKS * 6, 5)
        dist.all_gather_into_tensor(whole, whole.chunk(RANKS)[place].copy_(data(rank)))
        same(whole, torch.cat(everyone))
        whole = data(rank)
        dist.reduce_scatter_tensor(whole.chunk(RANKS)[place], whole)
        same(whole.chunk(RANKS)[place], add_up(everyone).chunk(RANKS)[rank])
    whole = data(rank)
    dist.all_to_all_single(whole, whole)
    same(whole, torch.cat([tensor.chunk(RANKS)[rank] for tensor in everyone]))


@in_each_rank
def test_parts_of_a_coalesced_call_that_overlap(rank):
    """Each reads what the call was given, though an earlier part may be complete by then."""
    group, everyone = dist.group.WORLD, [data(other) for other in ALL]
    for lay in LAYOUTS.values():
        tied = lay(data(rank))
        dist.all_reduce_coalesced([tied, tied[:4] if rank else tied[:4].clone(), tied[2:]])
        same(tied, add_up(everyone))

    first, second = data(rank), torch.zeros(6, 5)
    group.allgather_into_tensor_coalesced([first, second], [first[:2], first[4:]]).wait()
    same(first, torch.cat([tensor[:2] for tensor in everyone]))
    same(second, torch.cat([tensor[4:] for tensor in everyone]))

    first, second = data(rank), torch.zeros(2, 5)
    options = dist.ReduceScatterOptions()
    group.reduce_scatter_tensor_coalesced([first[:2], second], [first, first], options).wait()
    same([first[:2], second], [add_up(everyone).chunk(RANKS)[rank]] * 2)


@in_each_rank
def test_a_call_between_forward_and_backward(rank):
    for lay in LAYOUTS.values():
        weight = lay(data(rank)).requires_grad_()
        loss = weight.square().sum()
        dist.broadcast(weight, 0)
        loss.backward()
        same(weight.grad, 2 * data(0))


def test_a_call_keeps_the_memory_that_its_tensor_lets_go_of():
    dropped = multiprocessing.Event()

    def member(rank):
        assert rank == 0 or dropped.wait(30)
        reduced, sent = torch.ones(1 << 20), torch.full((1 << 20,), float(rank))
        works = [dist.all_reduce(reduced, async_op=True), dist.broadcast(sent, 0, async_op=True)]
        if rank == 0:
            memory = [StorageWeakRef(tensor.untyped_storage()) for tensor in (reduced, sent)]
            reduced.data = sent.data = torch.empty(0)
            assert not any(storage.expired() for storage in memory)
            dropped.set()
        for work in works:
            work.wait()
        assert (reduced == 2).all() and (sent == 0).all()

    run_job(2, member)


@in_each_rank
def test_uneven_parts(rank):
    def part(source, to):
        """Only rank 0's are even."""
        return data(10 * source + to, shape=(source * to if source and to else 1, 2))

    given, expected = [part(rank, to) for to in ALL], [part(source, rank) for source in ALL]
    whole = torch.zeros_like(torch.cat(expected))
    splits = [list(map(len, expected)), list(map(len, given))] if rank else []
    dist.all_to_all_single(whole, torch.cat(given), *splits)
    same(whole, torch.cat(expected))
    outputs = list(map(torch.zeros_like, expected))
    dist.all_to_all(outputs, given)
    same(outputs, expected)

    everyone = [data(other, shape=(other, 2)) for other in ALL]
    outputs = list(map(torch.zeros_like, everyone))
    dist.all_gather(outputs, everyone[rank])
    same(outputs, everyone)
    dist.reduce_scatter(outputs[rank], everyone)
    same(outputs[rank], RANKS * everyone[rank])


@in_each_rank
def test_coalesced_forms(rank):
    def several(seed):
        return [data(seed, shape=(3, 2)).t(), data(seed + 10, shape=(6,))]

    tensors = several(rank)
    dist.all_reduce_coalesced(tensors, async_op=True).wait()
    totals = [add_up(column) for column in zip(*map(several, ALL))]
    same(tensors, totals)

    outputs = [list(map(torch.zeros_like, tensors)) for _ in ALL]
    dist.all_gather_coalesced(outputs, several(rank))
    same(outputs, list(map(several, ALL)))

    flat = [tensor.flatten() for tensor in several(rank)]
    wholes, parts = [torch.zeros(18), torch.zeros(18)], [torch.zeros(2), torch.zeros(2)]
    with dist._coalescing_manager():
        for whole, tensor in zip(wholes, flat):
            dist.all_gather_into_tensor(whole, tensor)
    same(wholes, [torch.stack(column).flatten() for column in zip(*map(several, ALL))])
    with dist._coalescing_manager():
        for part, tensor in zip(parts, flat):
            dist.reduce_scatter_tensor(part, tensor)
    same(parts, [total.flatten().chunk(RANKS)[rank] for total in totals])


@in_each_rank
def test_methods_of_the_process_group(rank):
    group = dist.group.WORLD
    assert (group.name(), group.rank(), group.size()) == ("shmbell", rank, RANKS)
    assert (group.group_name, group.group_desc) == ("0", "default_pg")

    def two(rank):
        return [data(2 * rank), data(2 * rank + 1)]

    tensors = two(rank)
    group.allreduce(tensors).wait()
    same(tensors, 2 * [add_up(map(data, range(2 * RANKS)))])
    tensors, opts = two(rank), dist.BroadcastOptions()
    opts.rootRank, opts.rootTensor = 2, 1
    group.broadcast(tensors, opts).wait()
    same(tensors, 2 * [data(5)])
    outputs = [[torch.zeros(6, 5) for _ in range(2 * RANKS)] for _ in tensors]
    group.allgather(outputs, two(rank)).wait()
    same(outputs, 2 * [list(map(data, range(2 * RANKS)))])

    one = torch.tensor([rank])
    group.allreduce(one, ReduceOp.MAX).wait()
    assert one == 2
    one = torch.tensor([rank])
    group.broadcast(tensor=one, root=1, timeout=timedelta(seconds=60)).wait()
    assert one == 1
    outputs = [torch.tensor([9]) for _ in ALL]
    same(group.allgather(outputs, torch.tensor([rank])).result(), list(torch.arange(3).split(1)))
    group.reduce_scatter(one, outputs, op=ReduceOp.SUM).wait()
    assert one == RANKS * rank
    group.barrier().wait()


@in_each_rank
def test_sparse_all_reduce(rank):
    def sparse(rank, dims):
        return (data(rank) * (data(rank + 5, shape=(6, 1)) < 2 * rank)).to_sparse(dims)

    tensors = [sparse(rank, 1), sparse(rank, 2) + sparse(rank, 2)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    works[1].wait()
    same(works[0].get_future().wait(), tensors[:1])
    total = add_up([sparse(other, 1).to_dense() for other in ALL])
    same([tensor.to_dense() for tensor in tensors], [total, 2 * total])
    with pytest.raises(RuntimeError, match="another shape or type"):
        dist.all_reduce(sparse(rank, 2 if rank else 1))


@in_each_rank
def test_objects(rank):
    def value(rank):
        return {"rank": rank, "text": "x" * 1000 * rank}

    outputs = [None] * RANKS
    dist.all_gather_object(outputs, value(rank))
    assert outputs == list(map(value, ALL))
    gathered = [None] * RANKS if rank == 1 else None
    dist.gather_object(value(rank), gathered, 1)
    assert gathered == (outputs if rank == 1 else None)
    one = [value(rank)]
    dist.broadcast_object_list(one, 2)
    assert one == [value(2)]
    dist.scatter_object_list(one, outputs, 0)
    assert one == [value(rank)]
    if rank == 1:
        dist.send_object_list(one, 0)
    elif rank == 0:
        assert dist.recv_object_list(one, 1) == 1
        assert one == [value(1)]


@in_each_rank
def test_tags_sources_and_batches(rank):
    got = torch.zeros(6, 5)
    if rank:
        for tag in (1, 2):
            dist.send(data(10 * rank + tag), 0, tag=tag)
    else:
        for tag in (2, 1):
            sources = set()
            for _ in ALL[1:]:
                sources.add(source := dist.recv(got, tag=tag))
                same(got, data(10 * source + tag))
            assert sources == {1, 2}
    dist.barrier()

    others = [other for other in ALL if other != rank]
    outputs = [torch.zeros(1000, 1000) for _ in others]
    batch = [dist.P2POp(dist.isend, data(rank, shape=(1000, 1000)), to) for to in others]
    batch += [dist.P2POp(dist.irecv, *pair) for pair in zip(outputs, others)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(outputs, [data(other, shape=(1000, 1000)) for other in others])


@in_each_rank
def test_functional_collectives(rank):
    group, everyone = dist.group.WORLD, list(map(data, ALL))
    same(functional.all_gather_tensor(data(rank), 0, group) + 0, torch.cat(everyone))
    part = functional.reduce_scatter_tensor(data(rank), "sum", 0, group)
    same(part + 0, add_up(everyone).chunk(RANKS)[rank])
    dealt = functional.all_to_all_single(data(rank), None, None, group)
    same(dealt + 0, torch.cat([tensor.chunk(RANKS)[rank] for tensor in everyone]))
    same(functional.broadcast(data(rank), 1, group) + 0, data(1))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_async_calls_return_before_the_others_call():
    started, completed = multiprocessing.Event(), multiprocessing.Event()

    def member(rank):
        assert rank == 0 or started.wait(30)
        large, strided = torch.ones(1 << 22), LAYOUTS["strided"](torch.ones(2, 2))
        sparse, whole, got = torch.eye(2).to_sparse(), torch.zeros(RANKS), torch.zeros(1)
        works = [dist.all_reduce(tensor, async_op=True) for tensor in (large, sparse, strided)]
        works.append(dist.all_gather_into_tensor(whole, torch.ones(1), async_op=True))
        works.append(dist.irecv(got, (rank - 1) % RANKS))
        dist.send(torch.ones(1), (rank + 1) % RANKS)
        futures = [work.get_future() for work in works[1:]]
        if rank == 0:
            assert not any(work.is_completed() for work in works)
            with pytest.raises(RuntimeError, match="still under way"):
                works[0].wait(timedelta(milliseconds=10))
            futures[-2].add_done_callback(lambda _: completed.set())
            started.set()
        assert completed.wait(30)
        eventually(lambda: all(future.done() for future in futures))
        same([large, strided], [torch.full((1 << 22,), 3.0), torch.full((2, 2), 3.0)])
        same([sparse.to_dense(), whole, got], [3 * torch.eye(2), torch.ones(3), torch.ones(1)])
        assert all(work.is_completed() and work.is_success() for work in works)

    run_job(RANKS, member)


@in_each_rank
def test_a_callback_may_wait_for_a_collective(rank):
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    for _ in range(20):
        future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
        assert future.then(again).wait() == RANKS * RANKS


@in_each_rank
def test_calls_that_nobody_waits_for(rank):
    strided = LAYOUTS["strided"](torch.ones(2, 2))
    dist.all_reduce(strided, async_op=True)
    dist.barrier()
    same(strided, torch.full((2, 2), 3.0))

    first = weakref.ref(dist.all_reduce(torch.ones(1), async_op=True))
    for _ in range(20):
        dist.all_reduce(torch.ones(1), async_op=True)
        dist.all_reduce(torch.ones(1))
    assert first() is None

    last = torch.ones(1 << 20)
    dist.all_reduce(last, async_op=True)
    dist.destroy_process_group()
    same(last, torch.full((1 << 20,), 3.0))


@in_each_rank
def test_the_profiler_shows_waits(rank):
    with torch.autograd.profiler.profile() as profile:
        dist.all_reduce(torch.ones(1))
    assert [event.name for event in profile.function_events].count("shmbell:all_reduce") == 1


@in_each_rank
def test_bad_arguments_are_refused_and_harm_nothing(rank):
    group, ones = dist.group.WORLD, torch.ones
    for words, call in {
        "only CPU tensors .* on meta": lambda: dist.all_reduce(ones(1, device="meta")),
        "only dense": lambda: dist.broadcast(ones(1).to_sparse(), 0),
        "only work with ReduceOp.SUM": lambda: dist.all_reduce(ones(1).to_sparse(), ReduceOp.MAX),
        "Cannot use ReduceOp.BAND": lambda: dist.all_reduce(ones(1), ReduceOp.BAND),
        "PREMUL_SUM is not": lambda: dist.all_reduce(ones(1), dist._make_nccl_premul_sum(2.0)),
        "only bools, and numbers": lambda: dist.all_reduce(ones(1).to(torch.float8_e4m3fn)),
        "invalid rank 3": lambda: group.broadcast(ones(1), 3),
        "non-empty": lambda: group.allreduce([]),
        "list of 3 tensors": lambda: dist.all_gather([ones(1)], ones(1)),
        "not 3 times 1": lambda: dist.all_gather_into_tensor(ones(4), ones(1)),
        "invalid tensor type": lambda: dist.reduce_scatter_tensor(ones(1), ones(3).int()),
        "does not divide": lambda: dist.all_to_all_single(ones(4), ones(4)),
        "does not split": lambda: dist.all_to_all_single(ones(3), ones(3), [1, 1, 2]),
        "nonnegative": lambda: dist.isend(ones(1), (rank + 1) % RANKS, tag=-1),
    }.items():
        with pytest.raises(dist.DistBackendError, match=words):
            call()
    dist.all_reduce(one := ones(1))
    assert one == RANKS


@in_each_rank
def test_ranks_that_disagree_all_fail(rank):
    with pytest.raises(dist.DistBackendError):
        dist.all_reduce(torch.ones(2 if rank else 1))
