# SPDX-License-Identifier: MIT
"""Running a function in each rank of a PyTorch job."""

import os
import signal
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
from ranks import run_processes

import shmbell.torch  # noqa: F401


def init(path, rank, count, seconds=60, backend="shmbell"):
    torch.set_num_threads(1)
    store = dist.FileStore(str(path), -1)
    timeout = timedelta(seconds=seconds)
    dist.init_process_group(backend, store=store, rank=rank, world_size=count, timeout=timeout)


def _member(rank, path, count, function, arguments):
    init(path, rank, count)
    result = function(rank, *arguments)
    if dist.is_initialized():
        dist.destroy_process_group()
    return result


def run_job(count, function, *arguments, **options):
    """What function(rank, *arguments) gives in each, with the default process group made."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/store"
        return run_processes(count, _member, path, count, function, arguments, **options)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def total(value, group=None):
    tensor = torch.tensor([value])
    dist.all_reduce(tensor, group=group)
    return tensor.item()


def scheme(group):
    """Only a region outlives its rank 0."""
    return "region" if "leaderless" in group._link.group.features else "ucx"
