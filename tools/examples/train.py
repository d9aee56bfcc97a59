#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Train a small network in several processes, with shmbell's backend and its DataLoader.

    torchrun --standalone --nproc-per-node 2 tools/examples/train.py

The two lines marked "shmbell", and the import, are all that differs from plain PyTorch.
"""

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import Dataset, DistributedSampler

import shmbell.torch

CLASSES = 4
EPOCHS = 3


class Squares(Dataset[tuple[torch.Tensor, int]]):
    """Noisy pictures in which one quarter is a little brighter. The label says which."""

    def __len__(self) -> int:
        return 1024

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        picture = torch.randn(3, 32, 32, generator=torch.Generator().manual_seed(index))
        label = index % CLASSES
        top, left = 16 * (label // 2), 16 * (label % 2)
        picture[:, top : top + 16, left : left + 16] += 0.25
        return picture, label


def main() -> None:
    dist.init_process_group("shmbell")  # shmbell
    dataset = Squares()
    sampler: DistributedSampler[int] = DistributedSampler(dataset)
    loader = shmbell.torch.DataLoader(  # shmbell
        dataset, batch_size=32, sampler=sampler, num_workers=1, persistent_workers=True
    )

    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers, nn.Linear(32, CLASSES)))
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        totals = torch.zeros(2)
        for pictures, labels in loader:
            scores = model(pictures)
            loss = criterion(scores, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            totals[0] += loss.item() * len(labels)
            totals[1] += (scores.argmax(1) == labels).sum()
        dist.all_reduce(totals)
        if dist.get_rank() == 0:
            mean_loss, accuracy = (totals / len(dataset)).tolist()
            print(f"epoch {epoch}: loss {mean_loss:.3f}, accuracy {accuracy:.0%}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
