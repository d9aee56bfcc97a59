# SPDX-License-Identifier: MIT
"""Running a function in several processes."""

import multiprocessing
import multiprocessing.connection
import os
import time
import traceback
import uuid

import shmbell


def new_address():
    return f"{os.environ.get('SHMBELL_TEST_SCHEME', 'memfd:')}python-{uuid.uuid4().hex}"


def _child(pipe, function, rank, arguments):
    try:
        pipe.send((True, function(rank, *arguments)))
    except BaseException:
        pipe.send((False, traceback.format_exc()))


def run_processes(count, function, *arguments, method="fork", killed=(), seconds=120):
    """What function(rank, *arguments) gives in each. Those in killed must end by SIGKILL."""
    context = multiprocessing.get_context(method)
    deadline = time.monotonic() + seconds
    processes, pipes, results = [], {}, [None] * count
    try:
        for rank in range(count):
            reader, writer = context.Pipe(duplex=False)
            processes.append(
                context.Process(target=_child, args=(writer, function, rank, arguments))
            )
            processes[-1].start()
            writer.close()
            pipes[reader] = rank
        while pipes:
            ready = multiprocessing.connection.wait(pipes, deadline - time.monotonic())
            assert ready, f"ranks {sorted(pipes.values())} still run after {seconds} s"
            for reader in ready:
                rank = pipes.pop(reader)
                with reader:
                    try:
                        passed, results[rank] = reader.recv()
                    except EOFError:
                        continue
                assert passed, f"rank {rank} failed:\n{results[rank]}"
        for process in processes:
            process.join(max(deadline - time.monotonic(), 1))
        codes = [process.exitcode for process in processes]
        assert codes == [-9 if rank in killed else 0 for rank in range(count)], codes
    finally:
        for process in processes:
            process.kill()
            process.join()
    return results


def _member(rank, address, count, function, arguments):
    with shmbell.join(address, rank, count) as group:
        group.barrier()
        return function(group, *arguments)


def run_group(count, function, *arguments, **options):
    """The same for function(group, *arguments), once all have joined."""
    return run_processes(count, _member, new_address(), count, function, arguments, **options)
