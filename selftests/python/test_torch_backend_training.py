# SPDX-License-Identifier: MIT
"""Each way of training in parallel gives the weights that one process gets."""

import pytest
import torch
import torch._dynamo  # an optimizer would import it in each rank
import torch.distributed as dist
from torch import nn
from torch.distributed import checkpoint
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch_ranks import run_job, same

RANKS = 4


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(10, 32), nn.Tanh(), nn.Linear(32, 3)).double()


def embedding():
    torch.manual_seed(0)
    return nn.Sequential(nn.EmbeddingBag(50, 6, sparse=True), nn.Linear(6, 3)).double()


def train(model, part=0, parts=1, optimizer=None, tokens=False, place=lambda batch: batch):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    generator = torch.Generator().manual_seed(1)
    for _ in range(5):
        batch = torch.randn(16, 13, generator=generator, dtype=torch.float64)
        inputs, targets = place(batch.chunk(parts)[part]).split([10, 3], 1)
        optimizer.zero_grad()
        outputs = model((10 * inputs).long() % 50 if tokens else inputs)
        (outputs - targets).square().mean().backward()
        optimizer.step()
    return weights(model)


def weights(model):
    tensors = [tensor.detach() for tensor in model.parameters()]
    return [t.full_tensor() if isinstance(t, DTensor) else t.clone() for t in tensors]


def ddp(rank):
    return train(DistributedDataParallel(network(), bucket_cap_mb=0.001), rank, RANKS)


def ddp_that_finds_unused_parameters(rank):
    model = DistributedDataParallel(
        network(), find_unused_parameters=True, gradient_as_bucket_view=True
    )
    return train(model, rank, RANKS)


def compiled_ddp(rank):
    return train(torch.compile(DistributedDataParallel(network()), backend="eager"), rank, RANKS)


def zero(rank):
    model = DistributedDataParallel(network())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1, momentum=0.9)
    return train(model, rank, RANKS, optimizer)


def fsdp1(rank):
    model = FullyShardedDataParallel(network(), device_id=torch.device("cpu"))
    train(model, rank, RANKS)
    with FullyShardedDataParallel.summon_full_params(model):
        return weights(model)


def shard(model, mesh):
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


def fsdp2(rank):
    return train(shard(network(), init_device_mesh("cpu", (RANKS,))), rank, RANKS)


def hybrid_fsdp2(rank):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("copies", "shards"))
    return train(shard(network(), mesh), rank, RANKS)


def dtensor(rank):
    mesh, model = init_device_mesh("cpu", (RANKS,)), network()
    for layer in (model[0], model[2]):
        layer.weight = nn.Parameter(distribute_tensor(layer.weight.detach(), mesh, [Shard(0)]))
        layer.bias = nn.Parameter(distribute_tensor(layer.bias.detach(), mesh, [Replicate()]))
        layer.weight.register_hook(lambda grad: grad.redistribute(mesh, [Shard(0)]))
    return train(model, place=lambda batch: distribute_tensor(batch, mesh, [Shard(0)]))


def split(mesh):
    return parallelize_module(network(), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


def tensor_parallel(rank):
    return train(split(init_device_mesh("cpu", (RANKS,))))


def tensor_parallel_with_fsdp2(rank):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    return train(shard(split(mesh["tensor"]), mesh["data"]), mesh["data"].get_local_rank(), 2)


@pytest.mark.parametrize(
    "way",
    [
        ddp,
        ddp_that_finds_unused_parameters,
        compiled_ddp,
        zero,
        fsdp1,
        fsdp2,
        hybrid_fsdp2,
        dtensor,
        tensor_parallel,
        tensor_parallel_with_fsdp2,
    ],
)
def test_training(way):
    def member(rank):
        assert dist.get_backend() == "shmbell"
        torch.testing.assert_close(way(rank), train(network()), rtol=1e-10, atol=1e-12)

    run_job(RANKS, member)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_checkpoint_that_is_saved_in_the_background(tmp_path):
    def member(rank):
        mesh = init_device_mesh("cpu", (2,))
        trained, loaded = shard(network(), mesh), shard(network(), mesh)
        expected = train(trained, rank, 2)
        checkpoint.async_save(trained.state_dict(), checkpoint_id=tmp_path).result()
        checkpoint.load(loaded.state_dict(), checkpoint_id=tmp_path)
        same(weights(loaded), expected)

    run_job(2, member)


def test_ddp_with_sparse_gradients():
    def member(rank):
        shared = train(DistributedDataParallel(embedding()), rank, RANKS, tokens=True)
        torch.testing.assert_close(shared, train(embedding(), tokens=True), rtol=1e-10, atol=1e-12)

    run_job(RANKS, member)
