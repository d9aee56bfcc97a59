# SPDX-License-Identifier: MIT
"""shmbell for PyTorch. Importing this registers the "shmbell" backend of torch.distributed."""

import torch.distributed

from ._loader import DataLoader

__all__ = ["DataLoader", "register"]


def register() -> None:
    """Registers the backend. PyTorch 2.14 calls this through the package's entry point."""
    if torch.distributed.is_available():
        from ._backend import NAME, create

        torch.distributed.Backend.register_backend(NAME, create, extended_api=True, devices=["cpu"])


register()
