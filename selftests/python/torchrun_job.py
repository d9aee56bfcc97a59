# SPDX-License-Identifier: MIT
"""torchrun_job.py FOLDER: a job of two nodes with two ranks each, in which rank 3 is killed.

Each of the others writes what it was told to FOLDER/RANK.
"""

import os
import pathlib
import signal
import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import die, same, scheme, total


def train(group):
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(600, 600), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    torch.manual_seed(rank)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(8, 600)).square().mean().backward()
        optimizer.step()
    return model.module.weight.detach()


folder = pathlib.Path(sys.argv[1])
dist.init_process_group("shmbell")
rank = dist.get_rank()
within, across, survivors = map(dist.new_group, ([2, 3], [1, 2], [0, 1, 2]))
assert scheme(dist.group.WORLD) == "ucx"
if rank in (2, 3):
    assert (scheme(within), total(rank, within)) == ("region", 5)
if rank in (1, 2):
    assert (scheme(across), total(rank, across)) == ("ucx", 3)

got = torch.empty(1 << 18)
sent = dist.isend(torch.full_like(got, rank), (rank + 1) % 4)
assert dist.recv(got) == (rank - 1) % 4
sent.wait()
same(got, torch.full_like(got, (rank - 1) % 4))

ours = train(None)
os.environ["GLOO_SOCKET_IFNAME"] = "net0"  # Gloo would take 127.0.1.1
torch.testing.assert_close(ours, train(dist.new_group(backend="gloo")))
first = ours.clone()
dist.broadcast(first, 0)
same(ours, first)

# torchrun would end rank 2 before it has reported.
signal.signal(signal.SIGTERM, signal.SIG_IGN)
total(1)
if rank == 3:
    while not all((folder / str(other)).exists() for other in range(3)):
        time.sleep(0.01)
    (folder / "killed").write_text(str(time.monotonic()))
    die()
(folder / str(rank)).touch()
try:
    total(1)
except dist.DistBackendError as error:
    delay = time.monotonic() - float((folder / "killed").read_text())
    (folder / str(rank)).write_text(f"{delay} {error}")
assert total(1, survivors) == 3
os._exit(1)  # after a success, torchrun would wait for the other node's
