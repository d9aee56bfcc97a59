# SPDX-License-Identifier: MIT
"""Half a round trip of 8 bytes between two pinned processes, with shmbell or with mpi4py.

Each is as it comes: thread-safe, with its own way to wait. As a program, this is one rank.
"""

import functools
import itertools
import os
import pathlib
import subprocess
import sys
from collections.abc import Callable

from timing import LIMIT, mean_time

FETCH = pathlib.Path(__file__).parents[2] / "packaging/fetch-python"
BLOCK = 1000  # round trips between two looks at the clock and at the data
OUT, BACK = bytearray(8), bytearray(8)

# Each launcher's options, and the settings that keep both to shared memory and from yielding.
MPIS = {
    "openmpi": ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"],
    "mpich": ["-launcher", "fork", "-hosts", "127.0.0.1"],
}
SETTINGS = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "sm,self",
    "OMPI_MCA_mpi_yield_when_idle": "0",
    "UCX_TLS": "sm,self",
    "UCX_LOG_LEVEL": "error",
}


def output(*command: str | pathlib.Path, timeout: float | None = None) -> str:
    return subprocess.check_output(
        command, stdin=subprocess.DEVNULL, text=True, env=os.environ | SETTINGS, timeout=timeout
    ).strip()


@functools.cache
def interpreter(mpi: str) -> pathlib.Path:
    return pathlib.Path(output(FETCH, mpi))


def version(mpi: str) -> str:
    return output(interpreter(mpi), __file__, "version")


def measure(subject: str, seconds: float) -> float:
    limit = seconds + LIMIT
    if subject in MPIS:
        python = interpreter(subject)
        launcher = [str(python.with_name("mpiexec")), *MPIS[subject], "-n", "2"]
        return float(output(*launcher, python, __file__, "mpi", str(seconds), timeout=limit))
    # On the peers' interpreter.
    rank = [str(interpreter("openmpi")), __file__, f"bench-latency-{os.getpid()}", str(seconds)]
    with subprocess.Popen([*rank, "1"]) as echo:
        try:
            return float(output(*rank, "0", timeout=limit))
        finally:
            echo.kill()


def play(rank: int, seconds: float, block: Callable[[], None]) -> None:
    """Rank 0 numbers each block in OUT, and the last one 0. Rank 1 returns what it gets."""
    cpus = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cpus[rank % len(cpus)]})
    if rank == 1:
        block()
        while any(BACK):
            block()
        return

    numbers = itertools.count(1)

    def checked(number: int) -> None:
        OUT[:] = number.to_bytes(8)
        block()
        if BACK != OUT:
            raise RuntimeError("wrong data came back")

    figure = mean_time(lambda: checked(next(numbers)), seconds)
    checked(0)
    print(figure / BLOCK / 2)


def with_shmbell(name: str, seconds: float, rank: int) -> None:
    import shmbell

    with shmbell.join(f"memfd:{name}", rank, 2) as group:
        send, recv, out, back = group.send, group.recv_into, OUT, BACK

        def ping() -> None:
            for _ in range(BLOCK):
                send(1, out)
                recv(back, 1)

        def pong() -> None:
            for _ in range(BLOCK):
                recv(back, 0)
                send(0, back)

        play(rank, seconds, pong if rank else ping)


def with_mpi(seconds: float) -> None:
    from mpi4py import MPI

    # With its type named, mpi4py need not work that out from the buffer.
    world = MPI.COMM_WORLD
    send, recv, out, back = world.Send, world.Recv, (OUT, MPI.BYTE), (BACK, MPI.BYTE)

    def ping() -> None:
        for _ in range(BLOCK):
            send(out, 1)
            recv(back, 1)

    def pong() -> None:
        for _ in range(BLOCK):
            recv(back, 0)
            send(back, 0)

    play(world.rank, seconds, pong if world.rank else ping)


def print_version() -> None:
    import mpi4py

    mpi4py.rc.initialize = False
    from mpi4py import MPI

    name, numbers = MPI.get_vendor()
    print(f"mpi4py {mpi4py.__version__} on {name} {'.'.join(map(str, numbers))}")


if __name__ == "__main__":
    if sys.argv[1] == "version":
        print_version()
    elif sys.argv[1] == "mpi":
        with_mpi(float(sys.argv[2]))
    else:
        with_shmbell(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
