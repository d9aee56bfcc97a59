# SPDX-License-Identifier: MIT
"""Timing a piece of work."""

import time
from collections.abc import Callable

LIMIT = 60  # seconds that a measurement may take beyond its own length
LEAST = 8  # repetitions, however long they take


def mean_time(step: Callable[[], object], seconds: float) -> float:
    """The seconds that a step takes, after a warm-up of a quarter as long."""
    for length in (seconds / 4, seconds):
        count, began = 0, time.perf_counter()
        while (spent := time.perf_counter() - began) < length or count < LEAST:
            step()
            count += 1
    return spent / count
