# SPDX-License-Identifier: MIT
"""A frame's memory as an array or a tensor. These are methods of Frame."""

from __future__ import annotations

import math
import operator
from typing import Any

from ._ext import Frame


def _window(frame: Frame, item_bytes: int, shape: Any, offset: int) -> tuple[memoryview, list[int]]:
    """The bytes that shape covers from offset on, and shape with any -1 worked out."""
    sizes = [operator.index(size) for size in (shape if hasattr(shape, "__iter__") else [shape])]
    if not 0 <= offset <= len(frame):
        raise ValueError(f"offset is {offset}, and the frame has {len(frame)} bytes")
    view = memoryview(frame)[offset:]
    if sizes.count(-1) > 1 or min(sizes, default=0) < -1:
        raise ValueError(f"the shape {shape} has a negative size other than one -1")
    needed = abs(math.prod(sizes)) * item_bytes
    if -1 in sizes:
        if not needed or len(view) % needed:
            raise ValueError(f"{len(view)} bytes are no multiple of the {needed} in {shape}")
        sizes[sizes.index(-1)] = len(view) // needed
        return view, sizes
    if needed > len(view):
        raise ValueError(f"the shape {shape} needs {needed} bytes, and the frame has {len(view)}")
    return view[:needed], sizes


def array(frame: Frame, dtype: Any = "uint8", shape: Any = -1, offset: int = 0) -> Any:
    import numpy

    view, sizes = _window(frame, numpy.dtype(dtype).itemsize, shape, offset)
    return numpy.frombuffer(view, dtype).reshape(sizes)


def tensor(frame: Frame, dtype: Any = None, shape: Any = -1, offset: int = 0) -> Any:
    import torch

    dtype = dtype or torch.uint8
    view, sizes = _window(frame, dtype.itemsize, shape, offset)
    if not view:
        return torch.empty(sizes, dtype=dtype)
    # PyTorch has no read-only tensors, so a write to one on the frame would fault.
    return torch.frombuffer(bytearray(view) if view.readonly else view, dtype=dtype).view(sizes)
