# SPDX-License-Identifier: MIT
"""gloo.py LIBRARY MACHINES RANKS_EACH BYTES MILLISECONDS: one sample of Gloo's allreduce.

LIBRARY is built from gloo.c. The output is that of measure.c.
"""

import ctypes
import multiprocessing
import multiprocessing.connection
import os
import sys
import tempfile

import torch
import torch.distributed as dist

library = ctypes.CDLL(sys.argv[1])
library.gloo_time.restype = ctypes.c_double
machines, ranks_each, nbytes, milliseconds = map(int, sys.argv[2:])
ranks = machines * ranks_each


def agree(value: int) -> int:
    dist.barrier()
    tensor = torch.tensor([value])
    dist.broadcast(tensor, 0)
    return int(tensor)


def measure(rank: int, store: str) -> None:
    library.machine_enter(rank // ranks_each)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=ranks)
    tensor = torch.zeros(nbytes // 4, dtype=torch.float32)
    # ctypes would print an exception from a callback, and go on.
    sys.unraisablehook = lambda raised: library.member_fail(b"%s", repr(raised.exc_value).encode())
    figure = library.gloo_time(
        rank,
        ranks,
        ctypes.c_void_p(tensor.data_ptr()),
        ctypes.c_size_t(nbytes),
        ctypes.c_int64(milliseconds * 1_000_000),
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: dist.all_reduce(tensor)),
        ctypes.CFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64)(agree),
    )
    dist.barrier()
    dist.destroy_process_group()
    if rank == 0:
        print(f"{figure:.3f}")


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "net0"
    fork = multiprocessing.get_context("fork")  # so that PyTorch is imported only once
    with tempfile.TemporaryDirectory() as folder:
        running = {}
        for rank in range(ranks):
            process = fork.Process(target=measure, args=(rank, f"{folder}/store"), daemon=True)
            process.start()
            running[process.sentinel] = process
        while running:
            for sentinel in multiprocessing.connection.wait(list(running)):
                process = running.pop(sentinel)  # type: ignore[arg-type]
                process.join()
                if process.exitcode:
                    raise SystemExit(f"a rank of Gloo ended with {process.exitcode}")


main()
