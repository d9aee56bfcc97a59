# SPDX-License-Identifier: MIT
"""PyTorch's tensors in the group's own calls."""

import pytest
import torch
from ranks import run_group


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int8, torch.complex64])
def test_allreduce(dtype):
    def work(group):
        tensor = torch.full((3, 5), group.rank + 1, dtype=dtype)
        group.allreduce(tensor[1:])
        assert tensor[:, 0].tolist() == [group.rank + 1, 3, 3]

    run_group(2, work)


def test_tensors_that_cannot_be_written_are_refused(pair):
    for tensor in torch.ones(4, 4).T, torch.ones(1).expand(4):
        with pytest.raises(ValueError, match="contiguous"):
            pair[0].recv_into(tensor)
    for tensor in torch.ones(4, requires_grad=True), torch.ones(4, device="meta"):
        with pytest.raises((BufferError, ValueError, RuntimeError)):
            pair[0].recv_into(tensor)


def test_tensors_in_objects(pair):
    base = torch.arange(6000.0).reshape(2, 3, 10, 100)
    for tensor in (
        base,
        base.bfloat16(),
        base > 5,
        base[1, :, ::3],
        base.contiguous(memory_format=torch.channels_last),
        base[0, 0, 0, 7],
        base[:0],
        base[0, 0, :1].expand(50, 100),
        (base * 1j).conj(),
        base.clone().requires_grad_(),
        torch.nn.Parameter(base),
    ):
        pair[0].send_object(1, tensor)
        got = pair[1].recv_object()
        assert type(got) is type(tensor) and got.dtype == tensor.dtype
        assert torch.equal(got, tensor) and got.requires_grad == tensor.requires_grad
    pair[0].send_object(1, [base.permute(3, 0, 1, 2)])
    assert pair[1].recv_object()[0].stride() == (1, 3000, 1000, 100)


def test_a_frame_as_a_tensor(pair):
    buffer = pair[0].borrow(64)
    buffer.tensor(torch.bfloat16, (4, 8)).fill_(2)
    pair[0].publish(buffer, to=1)
    pair[1].subscribe()
    pair[0].publish(torch.ones(4))
    with pair[1].take() as frame:
        own = frame.tensor(torch.bfloat16)
        assert own.data_ptr() == frame.array().ctypes.data
    shared = pair[1].take().tensor(torch.float32)
    pair[1].leave()
    assert own.add_(1).tolist() == [3] * 32 and shared.add_(1).tolist() == [2] * 4


def test_a_tensor_from_a_frame_s_buffer_keeps_the_frame(pair):
    with pair[0].borrow(100_000) as frame:
        tensor = torch.frombuffer(frame, dtype=torch.uint8).fill_(1)
    for _ in range(20):
        pair[0].borrow(100_000).array()[:] = 2
    pair[0].leave()
    assert (tensor == 1).all()


def test_a_request_keeps_the_memory_of_a_tensor_that_is_rebound(pair):
    tensor = torch.full((80 << 20,), 7, dtype=torch.uint8)
    request = pair[0].isend(1, tensor)
    tensor.data = torch.empty(0, dtype=torch.uint8)
    assert pair[1].recv() == b"\7" * (80 << 20)
    request.wait()
