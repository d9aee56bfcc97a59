# SPDX-License-Identifier: MIT
"""NumPy arrays between four processes. Then one is killed, and the others learn of it at once.

Run it with no launcher: python3 arrays.py
"""

import multiprocessing
import os
import time

import numpy as np

import shmbell

RANKS = 4
VICTIM = 2
SHAPE = (1024, 1024)


def work(address: str, rank: int) -> None:
    with shmbell.join(address, rank, RANKS) as group:
        image = group.recv_object(0)
        group.allreduce(image * rank)

        # The victim never enters this barrier, so the others wait for it.
        group.send(0, b"ready")
        if rank == VICTIM:
            time.sleep(60)
        try:
            group.barrier()
        except shmbell.PeerDied as error:
            group.send_object(0, (time.monotonic(), error.rank, error.pid))


def main() -> None:
    address = f"memfd:arrays-{os.getpid()}"
    workers = {
        rank: multiprocessing.Process(target=work, args=(address, rank), daemon=True)
        for rank in range(1, RANKS)
    }
    for worker in workers.values():
        worker.start()

    with shmbell.join(address, 0, RANKS) as group:
        image = np.ones(SHAPE, np.float32)
        for rank in workers:
            group.send_object(rank, image)
        total = np.zeros(SHAPE, np.float32)
        group.allreduce(total)
        print(f"Each worker scaled {image.nbytes >> 20} MiB of ones by its rank.", end=" ")
        print(f"Their sum holds only {np.unique(total)}.")

        for rank in workers:
            group.recv(rank)
        print(f"Killing rank {VICTIM} (pid {workers[VICTIM].pid}), for which the others wait.")
        killed_at = time.monotonic()
        workers[VICTIM].kill()
        for rank in sorted(workers.keys() - {VICTIM}):
            told_at, dead, pid = group.recv_object(rank)
            print(f"Rank {rank} got PeerDied for rank {dead} (pid {pid})", end=" ")
            print(f"after {(told_at - killed_at) * 1e3:.1f} ms.")

    for worker in workers.values():
        worker.join()


if __name__ == "__main__":
    main()
