# SPDX-License-Identifier: MIT
"""Tensors as the plain, contiguous memory that the library takes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _to_dlpack as to_dlpack

from .._ext import view

_PLAIN = (Tensor, torch.nn.Parameter)


def check(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        raise ValueError(f"only CPU tensors are supported, but one is on {tensor.device}")
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise ValueError("only dense tensors are supported, and sparse COO ones in all_reduce")


def check_alike(tensors: Sequence[Tensor], model: Tensor, sizes: bool = True) -> None:
    for tensor in tensors:
        check(tensor)
        if tensor.dtype != model.dtype:
            raise ValueError(f"invalid tensor type: expected {model.dtype}, got {tensor.dtype}")
        if sizes and tensor.numel() != model.numel():
            raise ValueError(
                f"invalid tensor size: expected {model.numel()} elements, got {tensor.numel()}"
            )


def assign(target: Tensor, source: Tensor) -> None:
    """Copies in any thread and any autograd mode.

    Autograd does not see the library's writes, nor Gloo's, so it must not see those to a dense
    tensor here: a later backward() would fail only if the tensor was not contiguous.
    """
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        (target if target.is_sparse else target.data).copy_(source)


def dense(tensor: Tensor) -> Tensor:
    """The tensor itself if its memory holds just its values, in order. Otherwise such a copy."""
    check(tensor)
    if type(tensor) in _PLAIN and tensor.is_contiguous():
        if not (tensor.is_conj() or tensor.is_neg()):
            return tensor
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    assign(copy, tensor)
    return copy


def writable(tensor: Tensor) -> tuple[Tensor, Callable[[], None] | None]:
    """dense(tensor), and what copies it back if it is a copy."""
    staged = dense(tensor)
    return staged, None if staged is tensor else lambda: assign(tensor, staged)


def apart(source: Tensor, target: Tensor, place: int | None = None) -> Tensor:
    """source, or a copy if it overlaps target other than by starting place bytes after it."""
    offset = source.data_ptr() - target.data_ptr()
    if offset != place and -source.nbytes < offset < target.nbytes:
        return source.detach().clone()
    return source


def all_apart(tensors: Sequence[Tensor], outputs: Sequence[Tensor] = ()) -> list[Tensor]:
    """dense() of each, and copies if any of those and of outputs overlap."""
    sources = [dense(tensor) for tensor in tensors]
    plain = [tensor for tensor in (*sources, *outputs) if type(tensor) in _PLAIN]
    spans = sorted((tensor.data_ptr(), tensor.nbytes) for tensor in plain)
    if any(start + size > later for (start, size), (later, _) in itertools.pairwise(spans)):
        return [source.detach().clone() for source in sources]
    return sources


def side_by_side(tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """New memory with room for all of them, and the view of it for each."""
    sizes = [tensor.numel() for tensor in tensors]
    flat = torch.empty(sum(sizes), dtype=tensors[0].dtype, device="cpu")
    return flat, [
        part.view(tensor.shape) for part, tensor in zip(torch.split(flat, sizes), tensors)
    ]


def pack(tensors: Sequence[Tensor]) -> Tensor:
    flat, parts = side_by_side(tensors)
    for part, tensor in zip(parts, tensors):
        assign(part, tensor)
    return flat


def unpacker(tensors: Sequence[Tensor]) -> tuple[Tensor, Callable[[], None]]:
    """Room for all of them, and what copies it to them."""
    flat, parts = side_by_side(tensors)

    def unpack() -> None:
        for part, tensor in zip(parts, tensors):
            assign(tensor, part)

    return flat, unpack


def _capsule(tensor: Tensor) -> Any:
    """Of an alias, which keeps the memory even if the program assigns to the tensor's data."""
    return to_dlpack(tensor.detach())


def raw(tensor: Tensor) -> memoryview:
    """The bytes of a dense tensor."""
    return view(_capsule(tensor))


def typed(tensor: Tensor) -> Any:
    """A dense tensor, for a reduction."""
    return _capsule(torch.view_as_real(tensor) if tensor.dtype is torch.complex32 else tensor)
