# SPDX-License-Identifier: MIT
"""Shared memory with doorbells: messages, collectives and frames between processes."""

from . import telemetry
from ._ext import Counter, Frame, PeerDied, PeerLeft, Request, Status, __version__
from ._group import ANY_RANK, LOST_JOBS, Group, join
from ._queue import Queue

__all__ = [
    "ANY_RANK",
    "LOST_JOBS",
    "Counter",
    "Frame",
    "Group",
    "PeerDied",
    "PeerLeft",
    "Queue",
    "Request",
    "Status",
    "__version__",
    "join",
    "telemetry",
]
