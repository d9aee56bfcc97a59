# SPDX-License-Identifier: MIT
"""The queue, all_reduce and the loader. One piece of code drives shmbell and its peer.

Each measurement has processes of its own, and fails if the data comes out wrong.
"""

import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.utils.data

import shmbell
import shmbell.torch
from timing import LEAST, LIMIT, mean_time

FORK = multiprocessing.get_context("fork")
WORKERS = 2  # of a loader


def in_processes(count: int, seconds: float, work: Callable[[int], float]) -> float:
    """The greatest of what work(rank) gives."""
    figures = FORK.RawArray("d", count)

    def rank_main(rank: int) -> None:
        signal.alarm(int(seconds) + LIMIT)
        figures[rank] = work(rank)

    ranks = [FORK.Process(target=rank_main, args=(rank,)) for rank in range(count)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    if any(process.exitcode for process in ranks):
        raise SystemExit(f"a measurement ended with {[process.exitcode for process in ranks]}")
    return float(max(figures))


def check(right: object) -> None:
    if not right:
        raise RuntimeError("the data is wrong")


def round_trip(item: Any, subject: str, seconds: float) -> float:
    def work(_: int) -> float:
        make: Any = shmbell.Queue if subject == "shmbell" else FORK.Queue
        there, back = make(), make()

        def echo() -> None:
            while (got := there.get()) is not None:
                back.put(got)

        def trip() -> Any:
            there.put(item)
            return back.get()

        partner = FORK.Process(target=echo, daemon=True)
        partner.start()
        figure = mean_time(trip, seconds)
        check(np.array_equal(trip(), item))
        there.put(None)
        partner.join()
        return figure

    return in_processes(1, seconds, work)


def queue_bytes(subject: str, seconds: float) -> float:
    return round_trip(bytes(range(64)), subject, seconds)


def queue_array(subject: str, seconds: float) -> float:
    return round_trip(np.arange(8 << 20, dtype=np.float32), subject, seconds)


def all_reduce(dtype: torch.dtype, nbytes: int, subject: str, seconds: float) -> float:
    """Two ranks. As with gradients, each writes its tensor before each call. That is not timed."""

    def work(rank: int) -> float:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        dist.init_process_group(subject, f"file://{folder}/store", rank=rank, world_size=2)
        pattern = (torch.arange(nbytes // dtype.itemsize) % 61).to(dtype)  # exact in bfloat16
        mine, tensor = pattern + rank, torch.empty_like(pattern)

        def repeat(count: int) -> float:
            spent = 0.0
            for _ in range(count):
                tensor.copy_(mine)
                began = time.perf_counter()
                dist.all_reduce(tensor)
                spent += time.perf_counter() - began
            check(torch.equal(tensor, 2 * pattern + 1))
            return spent / count

        # Each pass warms up, and tells rank 0 how many calls fill the next.
        count = torch.tensor([LEAST])
        for length in (seconds / 4, seconds):
            count[0] = max(LEAST, int(length / repeat(int(count))))
            dist.broadcast(count, 0)
        figure = repeat(int(count))
        dist.barrier()
        dist.destroy_process_group()
        return figure

    with tempfile.TemporaryDirectory() as folder:
        return in_processes(2, seconds, work)


class Samples(torch.utils.data.Dataset[Any]):
    """Samples that are ready in memory, so that only the loader is measured.

    Sample i holds the number i % KINDS throughout.
    """

    KINDS = 67

    def __init__(self) -> None:
        self.samples = [self.make(number) for number in range(self.KINDS)]

    def __len__(self) -> int:
        return 1 << 40

    def __getitem__(self, index: int) -> Any:
        return self.samples[index % self.KINDS]

    def make(self, number: int) -> Any:
        raise NotImplementedError

    def read(self, batch: Any) -> list[int]:
        """Read all of a batch, and give the number of each sample."""
        raise NotImplementedError


class Images(Samples):
    def make(self, number: int) -> Any:
        return torch.full((3, 224, 224), float(number))

    def read(self, batch: Any) -> list[int]:
        return [round(total / (3 * 224 * 224)) for total in batch.sum((1, 2, 3)).tolist()]


class Dicts(Samples):
    def make(self, number: int) -> Any:
        return {"features": torch.full((16,), float(number)), "label": number}

    def read(self, batch: Any) -> list[int]:
        labels: list[int] = batch["label"].tolist()
        check(float(batch["features"].sum()) == 16 * sum(labels))
        return labels


def load(kind: type[Samples], size: int, subject: str, seconds: float) -> float:
    """The time for each batch, once the workers run."""

    def work(_: int) -> float:
        make: Any = (shmbell.torch if subject == "shmbell" else torch.utils.data).DataLoader
        samples, first = kind(), 0
        batches = iter(make(samples, size, num_workers=WORKERS, multiprocessing_context=FORK))
        numbers = [index % kind.KINDS for index in range(kind.KINDS + size)]

        def step() -> None:
            nonlocal first
            check(samples.read(next(batches)) == numbers[first : first + size])
            first = (first + size) % kind.KINDS

        return mean_time(step, seconds)

    return in_processes(1, seconds, work)
