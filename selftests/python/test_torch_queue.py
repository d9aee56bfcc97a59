# SPDX-License-Identifier: MIT
"""PyTorch's tensors in a shmbell.Queue."""

import os
import signal

import pytest
import torch
from queues import PATIENCE, echo, finish, run, running

import shmbell


def labelled(tensor):
    tensor.label = "mine"
    return tensor


KINDS = {
    "plain": lambda tensor: tensor,
    "bfloat16": lambda tensor: tensor.bfloat16(),
    "bool": lambda tensor: tensor > 5,
    "transposed": lambda tensor: tensor.T,
    "with gaps": lambda tensor: tensor[::2, 1:],
    "scalar": lambda tensor: tensor[1, 1],
    "empty": lambda tensor: tensor[:0],
    "leaf": lambda tensor: tensor.requires_grad_(),
    "parameter": torch.nn.Parameter,
    "with an attribute": labelled,
    "sparse": lambda tensor: tensor.to_sparse(),
}


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("side", [4, 128])
@pytest.mark.parametrize("kind", KINDS)
def test_a_tensor_outlives_its_killed_producer_and_is_writable(kind, side):
    def produce():
        queue.put([tensor])
        os.kill(os.getpid(), signal.SIGKILL)

    queue = shmbell.Queue()
    tensor = KINDS[kind](torch.arange(side * side, dtype=torch.float32).reshape(side, side))
    run(produce, code=-signal.SIGKILL)
    (got,) = queue.get_nowait()
    assert (type(got), got.layout) == (type(tensor), tensor.layout)
    assert (got.requires_grad, vars(got)) == (tensor.requires_grad, vars(tensor))
    torch.testing.assert_close(got, tensor, rtol=0, atol=0)
    assert not got.detach().zero_().to_dense().any()


def test_a_tensor_is_a_view_of_the_queue_s_memory_and_its_source_stays_private():
    queue, tensor = shmbell.Queue(), torch.ones(1 << 20)
    queue.put(tensor)
    got = queue.get()
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "shmbell-queue" in line]
    assert any(int(start, 16) <= got.data_ptr() < int(end, 16) for start, end in ranges)
    assert not tensor.is_shared()
    queue.close()
    assert got.equal(tensor)


def test_a_tensor_that_was_got_can_be_put_again():
    questions, answers = shmbell.Queue(), shmbell.Queue()
    with running(echo, questions, answers) as process:
        questions.put(torch.arange(20_000))
        questions.put(None)
        finish(process)
    assert answers.get_nowait().equal(torch.arange(20_000))


def test_a_tensor_in_shared_memory_stays_shared():
    queue, tensor = shmbell.Queue(), torch.zeros(4).share_memory_()
    with running(lambda: queue.get(timeout=PATIENCE).add_(1)) as process:
        queue.put(tensor)
        finish(process)
    assert tensor.tolist() == [1, 1, 1, 1]
