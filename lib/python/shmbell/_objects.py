# SPDX-License-Identifier: MIT
"""Objects as bytes: a pickle, and after it the large parts, which are not copied into it.

Both ends are ranks of one group, which trust each other. The last four bytes count the parts, and
before them lies the length of each. An object with no large part is a plain pickle, which ends in
a full stop where the count would have a zero.
"""

from __future__ import annotations

import pickle
import struct
import sys
from types import SimpleNamespace
from typing import Any

from . import _ext

ALIGNMENT = 64
LEAST_PART = 2048  # bytes; a shorter one goes into the pickle

_PLAIN = (str, int, float, bool, type(None))
_PADDING = bytes(ALIGNMENT)


def _tensor(data: Any, dtype: Any, shape: Any, strides: Any, requires_grad: bool) -> Any:
    import torch

    flat = torch.frombuffer(data, dtype=dtype)
    tensor = torch.empty(0, dtype=dtype).set_(flat.untyped_storage(), 0, shape, strides)
    return tensor.requires_grad_() if requires_grad else tensor


def _reduce_tensor(torch: Any, tensor: Any) -> Any:
    """PyTorch's own pickle copies a view's whole storage, and several times."""
    if (
        not tensor.is_cpu
        or tensor.layout is not torch.strided
        or tensor.is_quantized
        or tensor.is_nested
        or tensor.__dict__
        or not tensor.numel()
    ):
        return NotImplemented
    dense = tensor.detach().resolve_conj().resolve_neg()
    order = sorted(range(dense.dim()), key=dense.stride, reverse=True)
    if not dense.permute(order).is_contiguous():
        dense = dense.contiguous()
    flat = dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)
    data = pickle.PickleBuffer(_ext.view(torch.utils.dlpack.to_dlpack(flat)))
    return _tensor, (data, dense.dtype, tuple(dense.shape), dense.stride(), tensor.requires_grad)


class Pickler(pickle.Pickler):
    """Gives tensors their parts, as NumPy does for arrays by itself."""

    def reducer_override(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if torch and type(value) is getattr(torch, "Tensor", None):
            return _reduce_tensor(torch, value)
        return NotImplemented


def dump(value: Any, pickler: type[Pickler] = Pickler) -> list[Any]:
    """The buffers that, one after the other, make the bytes of value."""
    if type(value) in _PLAIN:
        return [pickle.dumps(value, 5)]
    large: list[memoryview] = []

    def in_band(buffer: pickle.PickleBuffer) -> bool:
        part = buffer.raw()
        if part.nbytes >= LEAST_PART:
            large.append(part)
        return part.nbytes < LEAST_PART

    # The pickler hands long bytes and bytearrays to write() as they are.
    pieces: list[Any] = []
    pickler(SimpleNamespace(write=pieces.append), 5, buffer_callback=in_band).dump(value)
    if not large:
        return pieces
    lengths = [sum(map(len, pieces))]
    for part in large:
        pieces += _PADDING[: -lengths[-1] % ALIGNMENT], part
        lengths.append(len(part))
    pieces.append(_PADDING[: -lengths[-1] % ALIGNMENT])
    pieces.append(struct.pack(f"<{len(lengths)}QI", *lengths, len(lengths)))
    return pieces


def load(data: Any) -> Any:
    """The object whose bytes are data. Its large arrays and tensors are views of that."""
    view = memoryview(data)
    if len(view) < 4 or view[-1]:
        return pickle.loads(view)
    (count,) = struct.unpack_from("<I", view, len(view) - 4)
    if not 0 < count < len(view) // 8:
        raise pickle.UnpicklingError("these bytes were not sent as an object")
    parts, offset = [], 0
    for length in struct.unpack_from(f"<{count}Q", view, len(view) - 4 - 8 * count):
        parts.append(view[offset : offset + length])
        offset += length + -length % ALIGNMENT
    return pickle.loads(parts[0], buffers=parts[1:])
