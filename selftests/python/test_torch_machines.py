# SPDX-License-Identifier: MIT
"""The backend of torch.distributed on several machines, which are network namespaces."""

import functools
import multiprocessing
import os
import pathlib
import re
import resource
import signal
import subprocess
import sys
import time
from datetime import timedelta
from unittest import mock

import pytest
import test_torch_backend
import torch
import torch.distributed as dist
from machines import cover, libc, make_machines
from ranks import run_processes
from torch_ranks import die, init, scheme, total

import shmbell

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

CLONE_NEWNET = 0x40000000


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    with make_machines(tmp_path_factory.mktemp("machines")) as made:
        yield made


@pytest.fixture
def run(machines):
    """run(places, function) gives what function(rank) does on machine places[rank]."""

    def member(rank, places, function):
        machines.enter(places[rank])
        return function(rank)

    return lambda places, function, **options: run_processes(
        len(places), member, places, function, **options
    )


def init_by_tcp(rank, count, host="node0"):
    torch.set_num_threads(1)
    dist.init_process_group(
        "shmbell", f"tcp://{host}:29500", timedelta(seconds=600), world_size=count, rank=rank
    )


def test_under_torchrun_with_a_rank_killed(machines, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    job = pathlib.Path(__file__).with_name("torchrun_job.py")
    with open(tmp_path / "log", "w") as log:
        nodes = [
            subprocess.Popen(
                [*command, f"--node-rank={node}", "--master-addr=node0", job, tmp_path],
                preexec_fn=functools.partial(machines.enter, node),
                stdout=log,
                stderr=log,
            )
            for node in range(2)
        ]
    try:
        for node in nodes:
            node.wait(180)
    finally:
        for node in nodes:
            node.terminate()
    for report in (tmp_path / str(rank) for rank in range(3)):
        assert report.exists() and report.read_text(), (tmp_path / "log").read_text()
        delay, error = report.read_text().split(" ", 1)
        assert re.search("rank 3 .*died", error)
        assert float(delay) < 1
    assert "AssertionError" not in (tmp_path / "log").read_text()


def test_every_call(run, tmp_path):
    whole = os.environ.get("SHMBELL_TEST_CONFORMANCE") == "all"
    slow = () if whole else ("test_layouts_and_sizes", "test_unusual_tensors")
    functions = [each for each in test_torch_backend.MEMBERS if each.__name__ not in slow]

    def member(rank):
        for function in functions:
            init(tmp_path / "store", rank, test_torch_backend.RANKS)
            assert scheme(dist.group.WORLD) == "ucx"
            function(rank)
            if dist.is_initialized():
                dist.destroy_process_group()

    run([0, 1, 0], member)


@pytest.mark.parametrize(
    "hosts",
    [
        ["node0"] * 3,
        ["localhost", "10.77.0.1", "10.77.0.1"],
        ["[fd77::1]"] * 3,
    ],
    ids=["name", "localhost", "IPv6"],
)
def test_rank_0_is_found_on_and_off_the_stores_machine(run, hosts):
    if "[" in hosts[0] and not os.path.exists("/proc/net/if_inet6"):
        pytest.skip("no IPv6")

    def member(rank):
        init_by_tcp(rank, 3, hosts[rank])
        group = dist.new_group([1, 2])
        assert rank == 0 or total(rank, group) == 3
        assert total(1) == 3

    run([0, 1, 2], member)


def test_gloos_variable_chooses_the_interface(run, tmp_path):
    def member(rank):
        cover("/etc/hosts", "/dev/null")
        os.environ["GLOO_SOCKET_IFNAME"] = "net0,lo"
        init(tmp_path / "store", rank, 2)
        assert total(1) == 2
        os.environ["GLOO_SOCKET_IFNAME"] = "net9"
        with pytest.raises(dist.DistBackendError, match="GLOO_SOCKET_IFNAME names net9"):
            dist.new_group()
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        with pytest.raises(dist.DistBackendError, match="rank 1 .*node1.* cannot join rank 0"):
            dist.new_group()
        assert total(1) == 2

    run([0, 1], member)


def test_a_rank_without_a_route(run, tmp_path):
    def member(rank):
        assert rank != 1 or libc.unshare(CLONE_NEWNET) == 0
        with pytest.raises(dist.DistBackendError, match="rank 1 .* no route to node0"):
            init(tmp_path / "store", rank, 3, seconds=600)

    run([0, 1, 0], member)


@pytest.mark.parametrize("lacking", [0, 1])
def test_all_learn_that_one_lacks_ucx_even_if_late(run, tmp_path, lacking):
    (tmp_path / "libucp.so.0").write_text("no library")
    failed = multiprocessing.Event()

    def member(rank):
        if rank == lacking:
            os.environ["SHMBELL_VENDOR_PATH"] = str(tmp_path)
        if rank == 2:
            assert failed.wait(60)
        with pytest.raises(dist.DistBackendError, match=f"rank {lacking} .*cannot.*UCX is not"):
            init(tmp_path / "store", rank, 3, seconds=600)
        failed.set()

    run([0, 1, 0], member)


def test_more_ranks_than_a_region_holds(run):
    def member(rank):
        shmbell.torch._meet._REGION_RANKS = 2
        init_by_tcp(rank, 3, "localhost")
        pair = dist.new_group([0, 1])
        assert (scheme(dist.group.WORLD), total(1)) == ("ucx", 3)
        assert rank == 2 or scheme(pair) == "region"

    run([0, 0, 0], member)


def test_the_soft_limit_on_open_files_is_raised(run):
    def member(rank):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 40, hard))
        init_by_tcp(rank, 2)
        assert [total(1, dist.new_group()) for _ in range(4)] == [2] * 4

    run([0, 1], member)


@pytest.mark.parametrize("victim", [0, 3])
def test_a_death_beside_a_forked_worker(run, tmp_path, victim):
    """A DataLoader's worker holds copies of UCX's sockets."""
    ready = multiprocessing.Barrier(4)
    worker = multiprocessing.Value("i", lock=False)

    def member(rank):
        init(tmp_path / "store", rank, 4, seconds=600)
        survivors = dist.new_group([other for other in range(4) if other != victim])
        ready.wait(60)
        if rank == victim:
            if pid := os.fork():
                worker.value = pid
                die()
            time.sleep(120)
            os._exit(0)
        for call in (lambda: dist.recv(torch.ones(1), victim), lambda: total(1), dist.new_group):
            with pytest.raises(dist.DistBackendError, match=f"rank {victim} .*died"):
                call()
        assert total(1, survivors) == 3
        if rank == 1:
            os.kill(worker.value, signal.SIGKILL)

    run([0, 0, 1, 1], member, killed=(victim,))


def test_the_others_go_on_after_rank_0_has_left(run, tmp_path):
    """Ranks 1 and 3 have not talked before, nor have 2 and 4."""
    left, talked = multiprocessing.Barrier(5), multiprocessing.Barrier(4)

    def member(rank):
        init(tmp_path / "store", rank, 5, seconds=600)
        if rank == 0:
            dist.destroy_process_group()
        left.wait(60)
        if rank == 0:
            return
        one = torch.tensor([rank])
        if rank == 1:
            dist.send(one, 3)
        elif rank == 3:
            dist.recv(one, 1)
            assert one == 1
        talked.wait(60)
        if rank == 4:
            die()
        with pytest.raises(dist.DistBackendError, match="rank 4 .*died"):
            dist.recv(one, 4)

    run([0, 0, 1, 1, 2], member, killed=(4,))


def test_a_death_is_named_though_the_leave_that_it_caused_is_heard_of_first():
    states = iter(["held", "held", "left", "died", "held", "left"])
    group = mock.MagicMock(ranks=3)
    group.inspect = lambda rank: (next(states), 0)
    group.barrier.side_effect = shmbell.PeerLeft("rank 2 left")
    member = shmbell.torch._meet._Member(dist.HashStore(), 1, 3, 600, print)
    member.enter = lambda address: group
    with pytest.raises(ConnectionError, match="rank 2 left, and rank 0 died"):
        member.take(shmbell.torch._meet._Offer(region="memfd:any"), "")
    group.__exit__.assert_called_once()


@pytest.mark.parametrize("victim", [0, 2])
def test_a_death_while_others_are_joining(run, tmp_path, victim):
    """It comes once ranks 0 to 2 are in the ucx: group, and rank 3 never does."""
    joined = multiprocessing.Barrier(2)
    pids = multiprocessing.Array("i", 3, lock=False)

    def member(rank):
        def join(address, *args, **named):
            group = shmbell.join(address, *args, **named)
            if address.startswith("ucx:") and joined.wait(60) == 0:
                os.kill(pids[victim], signal.SIGKILL)
            return group

        pids[rank] = os.getpid()
        if rank:
            shmbell.torch._meet.join = join
        with pytest.raises(dist.DistBackendError, match=f"rank {victim} .*died"):
            init(tmp_path / "store", rank, 4, seconds=600)

    run([0, 0, 1], member, killed=(victim,))
