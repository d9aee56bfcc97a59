# SPDX-License-Identifier: MIT
"""Sending the process's counters to a collector. $SHMBELL_TELEMETRY does so with no call."""

from . import _ext, _process

__all__ = ["flush", "start", "stop"]


def start(address: str) -> None:
    """Connect whenever a collector listens at @NAME, or at a path that contains '/'."""
    _ext.telemetry_start(address)


def flush(timeout: float | None = None) -> None:
    """Take a sample, and wait until that and all before it is sent."""
    _process.interruptibly(_ext.telemetry_flush, timeout)


def stop(timeout: float | None = None) -> None:
    """Flush, and end telemetry whatever that gives."""
    _process.interruptibly(_ext.telemetry_stop, timeout)
