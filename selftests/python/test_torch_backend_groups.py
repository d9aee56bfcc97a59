# SPDX-License-Identifier: MIT
"""How the backend's process groups begin and end: subgroups, restarts, timeouts and deaths."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # DDP would import it in each rank
import torch.distributed as dist
from ranks import run_processes
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import die, init, run_job, total

import shmbell

needs_python_backends = pytest.mark.skipif(
    not hasattr(dist.Backend, "_ensure_backend_registered"), reason="needs PyTorch 2.14"
)


def test_subgroups():
    def member(rank):
        members = [[0, 1], [1, 2], [0, 2], [1]] * 15
        groups = [dist.new_group(ranks) for ranks in members]
        for ranks, group in zip(members, groups):
            if rank in ranks:
                assert total(rank, group) == sum(ranks)
                dist.destroy_process_group(group)
        if rank:
            local = dist.new_group([1, 2], use_local_synchronization=True)
            one = torch.tensor([rank])
            dist.broadcast(one, 2, local)
            assert one == 2
        assert total(1) == 3

    run_job(3, member)


def test_beside_gloo(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def member(rank):
        init(tmp_path / "store", rank, 2, backend="gloo")
        assert total(1, dist.new_group(backend="shmbell")) == total(1) == 2

    run_processes(2, member)


@needs_python_backends
def test_as_the_cpu_part_of_a_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def member(rank):
        init(tmp_path / "store", rank, 2, backend="cpu:shmbell,cuda:gloo")
        assert len(dist.group.WORLD._device_types) == 2
        assert total(1) == total(1, dist.new_group()) == 2
        assert dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0] == 2
        dist.monitored_barrier()
        dist.destroy_process_group()

    run_processes(2, member)


def test_init_again_on_the_same_store_leaves_nothing(tmp_path):
    def member(rank):
        counts = []
        for _ in range(10):
            init(tmp_path / "store", rank, 3)
            group = dist.group.WORLD
            assert dist.all_reduce(torch.ones(1), async_op=True).get_future().wait()[0] == 3
            assert total(1, dist.new_group()) == 3
            dist.destroy_process_group()
            with pytest.raises(RuntimeError, match="was destroyed"):
                group.allreduce(torch.ones(1)).wait()
            counts.append((len(os.listdir("/proc/self/fd")), threading.active_count()))
        assert counts[0] == counts[-1]

    run_processes(3, member)


@pytest.mark.parametrize("late", [0, 1])
def test_keys_of_a_killed_run_do_no_harm(tmp_path, late):
    def victim(rank):
        threading.Timer(0.5, die).start()
        try:
            init(tmp_path / "store", rank, 3)
        finally:
            die()

    def member(rank):
        time.sleep(0.2 * (rank == late))
        init(tmp_path / "store", rank, 3)
        return total(1)

    run_processes(2, victim, killed=(0, 1))
    assert run_processes(3, member) == [3] * 3


def test_a_death_while_others_are_joining(tmp_path):
    """Rank 2 dies once it and rank 1 are in the region, and rank 3 never comes."""
    joined = multiprocessing.Barrier(2)

    def member(rank):
        def join(*args, **named):
            group = shmbell.join(*args, **named)
            joined.wait(60)
            return die() if rank == 2 else group

        if rank:
            shmbell.torch._meet.join = join
        with pytest.raises(dist.DistBackendError, match="rank 2 .*died"):
            init(tmp_path / "store", rank, 4, seconds=600)

    run_processes(3, member, killed=(2,))


@pytest.mark.parametrize("victim", [0, 2])
def test_a_death_before_new_group(victim):
    ready = multiprocessing.Barrier(3)

    def member(rank):
        ready.wait(60)
        if rank == victim:
            die()
        with pytest.raises(dist.DistBackendError, match="died"):
            dist.new_group(timeout=timedelta(seconds=600))

    run_job(3, member, killed=(victim,))


@pytest.mark.parametrize("absent", [0, 1])
def test_a_rank_that_never_comes(tmp_path, absent):
    def member(_):
        with pytest.raises(dist.DistBackendError, match=f"timed out waiting for rank.*{absent}"):
            init(tmp_path / "store", 1 - absent, 2, seconds=0.2)

    run_processes(1, member)


def test_ranks_with_different_job_keys(tmp_path):
    def member(rank):
        os.environ["SHMBELL_JOB_KEY"] = "other" if rank == 1 else "ours"
        with pytest.raises(dist.DistBackendError, match="rank 1 .* cannot join rank 0 .*job"):
            init(tmp_path / "store", rank, 3, seconds=600)

    run_processes(3, member)


def test_a_timeout_closes_only_its_group():
    def member(rank):
        group = dist.new_group()
        group.set_timeout(timedelta(seconds=0.1))
        if rank == 0:
            with pytest.raises(dist.DistBackendError, match="Timed out after 0.1 s"):
                total(1, group)
        dist.barrier()
        with pytest.raises(dist.DistBackendError, match="left" if rank else "timed out"):
            total(1, group)
            total(1, group)

        group = dist.new_group()
        group.set_timeout(timedelta(seconds=0.1))
        if rank == 0:
            with pytest.raises(RuntimeError, match="Timed out"):
                dist.irecv(torch.ones(1), 1, group).get_future().wait()
        assert total(1) == 2

    run_job(2, member)


def test_monitored_barrier_names_who_is_missing():
    def member(rank):
        group = dist.new_group()
        group.monitored_barrier(timedelta(seconds=60))
        if rank == 0:
            with pytest.raises(RuntimeError, match="Ranks 1, 2 failed to pass monitoredBarrier"):
                group.monitored_barrier(timedelta(seconds=0.1), wait_all_ranks=True)
        dist.barrier()

    run_job(3, member)


def test_abort_ends_a_wait():
    def member(rank):
        group = dist.new_group()
        if rank == 0:
            future = dist.barrier(group, async_op=True).get_future()
            threading.Timer(0.1, group.abort).start()
            with pytest.raises(dist.DistBackendError, match="aborted"):
                total(1, group)
            with pytest.raises(RuntimeError, match="aborted"):
                future.wait()
        dist.barrier()

    run_job(2, member)


def test_ctrl_c_ends_a_wait_and_loses_nothing():
    interrupted = multiprocessing.Event()

    def member(rank):
        one = torch.ones(1)
        if rank == 0:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            work = dist.all_reduce(one, async_op=True)
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                work.wait()
            interrupted.set()
        else:
            assert interrupted.wait(30)
            dist.all_reduce(one)
        assert total(5) == 10
        assert one == 2

    run_job(2, member)


def backward(hook=None):
    model = DistributedDataParallel(torch.nn.Linear(100, 100))
    if hook:
        model.register_comm_hook(None, hook)
    for _ in range(2):
        model(torch.ones(100)).sum().backward()
    return lambda: model(torch.ones(100)).sum().backward()


def hook(state, bucket):
    future = dist.all_reduce(bucket.buffer(), async_op=True).get_future()
    return future.then(lambda future: future.value()[0])


# Each prepares a call that needs rank 1.
NEEDS = {
    "all_reduce": lambda: lambda: dist.all_reduce(torch.ones(1 << 20)),
    "sparse": lambda: lambda: dist.all_reduce(torch.ones(2).to_sparse()),
    "future": lambda: lambda: dist.barrier(async_op=True).get_future().wait(),
    "functional": lambda: (
        lambda: torch.ops._c10d_functional.wait_tensor(
            torch.ops._c10d_functional.all_reduce(torch.ones(1), "sum", dist.group.WORLD.group_name)
        )
    ),
    "recv": lambda: lambda: dist.recv(torch.ones(1), 1),
    "any source": lambda: lambda: dist.recv(torch.ones(1)),
    "DDP": backward,
    "DDP with a hook": lambda: backward(hook),
}


@pytest.mark.parametrize("need", NEEDS)
def test_a_death_raises_on_all_others_within_a_second(need):
    died, ready = multiprocessing.Value("d", lock=False), multiprocessing.Barrier(3)

    def member(rank):
        survivors = dist.new_group([0, 2])
        call = NEEDS[need]()
        ready.wait(60)
        if rank == 1:
            time.sleep(0.1)
            died.value = time.monotonic()
            die()
        with pytest.raises(RuntimeError, match="rank 1 .*died"):
            call()
        assert time.monotonic() - died.value < 1
        with pytest.raises(dist.DistBackendError) as caught:
            total(1)
        assert isinstance(caught.value.__cause__, shmbell.PeerDied)
        assert total(1, survivors) == 2

    run_job(3, member, killed=(1,))


PROGRAM = """
import sys, torch, torch.distributed as dist
if not hasattr(dist.Backend, "_ensure_backend_registered"):
    import shmbell.torch
dist.init_process_group("shmbell")
one = torch.ones(1)
dist.all_reduce(one, async_op=True).get_future().wait()
sys.stdout.write(f"{one.item()}\\n")
if dist.get_rank() == 0:
    dist.barrier(async_op=True).get_future()
"""


def test_torchrun_finds_the_entry_point_and_exits_with_calls_under_way(tmp_path):
    installed = tmp_path / "installed-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: installed\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(
        "[torch.distributed.backends]\nshmbell = shmbell.torch:register\n"
    )
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*command, tmp_path / "program.py"], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout) == (0, "2.0\n2.0\n"), done.stderr
