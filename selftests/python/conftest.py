# SPDX-License-Identifier: MIT
import pytest
from ranks import new_address

import shmbell


@pytest.fixture
def pair():
    """Both ranks of a group, in this process."""
    address = new_address()
    with shmbell.join(address, 0, 2) as first, shmbell.join(address, 1, 2) as second:
        yield first, second
