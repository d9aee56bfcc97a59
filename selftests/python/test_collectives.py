# SPDX-License-Identifier: MIT
"""Collectives and teams."""

import functools
import os
import signal

import numpy as np
import pytest
from ranks import run_group

import shmbell

RANKS = 3
OPERATIONS = {
    "sum": np.add,
    "product": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def call(group, started, name, *arguments, **options):
    result = getattr(group, "i" * started + name)(*arguments, **options)
    assert (result.wait() if started else result) is None


def block(rank, count, dtype=np.int32):
    return (np.arange(count) % 3 + rank).astype(dtype)


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("counts", [None, [2, 0, 70_000]])
def test_moving_blocks(started, counts):
    sizes = counts or [5] * RANKS
    blocks = [block(rank, size) for rank, size in enumerate(sizes)]
    whole = np.concatenate(blocks)

    def work(group):
        run = functools.partial(call, group, started)
        mine, is_root = blocks[group.rank], group.rank == 1
        run("barrier")
        data = b"from the root" if is_root else bytearray(13)
        run("broadcast", data, 1)
        assert data == b"from the root"
        out = np.zeros_like(whole)
        run("allgather", mine, out, counts)
        assert (out == whole).all()
        out = np.zeros_like(whole) if is_root else None
        run("gather", mine, out, 1, counts)
        assert not is_root or (out == whole).all()
        out = np.zeros_like(mine)
        run("scatter", whole if is_root else None, out, 1, counts)
        assert (out == mine).all()
        out = np.zeros((RANKS, len(mine)), np.int32)
        run("alltoall", whole + 10 * group.rank, out, counts, counts and [len(mine)] * RANKS)
        assert all((out[rank] == mine + 10 * rank).all() for rank in range(RANKS))
        out = np.zeros_like(mine)
        run("reduce_scatter", whole, out, counts=counts)
        assert (out == RANKS * mine).all()

    run_group(RANKS, work)


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize("dtype", "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split())
def test_reductions(started, dtype):
    kind = np.dtype(dtype).kind
    blocks = [block(rank, 1000, dtype) for rank in range(RANKS)]
    if kind == "c":
        blocks = [values * (1 + 2j) for values in blocks]

    def work(group):
        run = functools.partial(call, group, started)
        mine = blocks[group.rank]
        for op in list(OPERATIONS)[: {"c": 1, "f": 4}.get(kind)]:
            running = OPERATIONS[op].accumulate(blocks, dtype=dtype)
            for name, expected in {
                "allreduce": running[-1],
                "reduce": mine if group.rank else running[-1],
                "scan": running[group.rank],
                "exscan": running[max(group.rank - 1, 0)],
            }.items():
                data, out = mine.copy(), mine.copy()
                run(name, data, op=op)
                run(name, mine, out, op)
                assert (data == expected).all() and (out == expected).all(), (name, op)
        if kind != "b":
            data = mine.copy()
            run("allreduce", data, op="average")
            assert (data == blocks[1]).all()

    run_group(RANKS, work)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "text"),
    [
        ("allreduce", (b"1234",), TypeError, "read-only"),
        ("allreduce", (np.zeros(2), np.zeros(3)), ValueError, "out has 24 bytes, and must have 16"),
        ("allreduce", (np.zeros(2), np.zeros(2, "i8")), TypeError, "another type"),
        ("allreduce", (np.zeros(2, ">f4"),), TypeError, "byte order"),
        ("allreduce", (np.zeros(2, "c8"), None, "max"), TypeError, "complex"),
        ("allreduce", (np.zeros(2), None, "mean"), ValueError, "op is 'mean'"),
        ("allreduce", (np.zeros(2), None, "xor"), ValueError, "allreduce"),
        ("allgather", (np.zeros(2), np.zeros(3)), ValueError, "must have 32"),
        ("allgather", (np.zeros(2), None), TypeError, "NoneType"),
        ("allgather", (np.zeros(2), np.zeros(3), [2, 2]), ValueError, "add up to 4 elements"),
        ("allgather", (np.zeros(2), np.zeros(3), [3]), ValueError, "1 counts for 2 ranks"),
        ("allgather", (np.zeros(2), np.zeros(3), [4, -1]), ValueError, "a count is -1"),
        ("allgather", (np.zeros(2), np.zeros(3), [2**61, 3]), ValueError, "a count is"),
        ("scatter", (np.zeros(3), np.zeros(2)), ValueError, "data has 24 bytes"),
        ("alltoall", (np.zeros(3), np.zeros(3)), ValueError, "do not divide"),
        ("alltoall", (np.zeros(3), np.zeros(3), [1, 2]), ValueError, "both"),
        ("reduce_scatter", (np.zeros(3), np.zeros(1), "sum", [2, 1]), ValueError, "must have 16"),
        ("broadcast", (np.zeros(3), 2), ValueError, "rank|root"),
    ],
)
@pytest.mark.parametrize("started", [False, True])
def test_bad_arguments_enter_nothing(pair, started, name, arguments, error, text):
    with pytest.raises(error, match=text):
        call(pair[0], started, name, *arguments)
    other = pair[1].ibarrier()
    pair[0].barrier(timeout=20)
    other.wait()


def test_counts_that_miss_the_callers_own_block_fail_on_all(pair):
    for name, arguments in ("allgather", ()), ("gather", (0,)):
        requests = [
            getattr(group, "i" + name)(np.zeros(1), np.zeros(1 << 20), *arguments, [1 << 19] * 2)
            for group in pair
        ]
        for request in requests:
            with pytest.raises(ValueError):
                request.wait(20)


def test_a_call_that_timed_out_is_resumed(pair):
    data = np.ones(1 << 20)
    with pytest.raises(TimeoutError, match="rank 1"):
        pair[0].allreduce(data, timeout=0.02)
    other = pair[1].iallreduce(np.full(1 << 20, 2.0))
    pair[0].allreduce(data)
    other.wait()
    assert (data == 3).all()


def test_ranks_that_disagree_can_regroup():
    def work(group):
        with pytest.raises(ValueError, match="bytes"):
            group.allreduce(np.zeros(1 + group.rank))
        group.regroup()
        group.barrier()

    run_group(2, work)


def test_the_team_of_a_machine():
    def work(group):
        team = group.split_machine()
        assert (team.rank, team.ranks) == (group.rank, 2)
        team.barrier()

    run_group(2, work)


def test_teams():
    def work(group):
        team = group.split(None if group.rank == 1 else 5, key=-group.rank)
        if group.rank == 1:
            assert team is None
            return
        assert type(team) is shmbell.Group and team.ranks == 2
        assert [group.translate(rank, team) for rank in range(3)] == [1, None, 0]
        data = np.array([group.rank])
        team.allreduce(data)
        assert data == 2
        if group.rank == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(shmbell.PeerDied) as died:
            team.barrier()
        assert died.value.rank == 0
        group.leave()
        assert team.closed

    run_group(3, work, killed=[2])
