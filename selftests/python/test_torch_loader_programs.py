# SPDX-License-Identifier: MIT
"""The DataLoader in whole programs. Run with a function's name, this file is such a program."""

import contextlib
import multiprocessing
import os
import pathlib
import re
import signal
import subprocess
import sys

import pytest
import torch
from torch.utils import data

from shmbell.torch import DataLoader

EXAMPLE = pathlib.Path(__file__).parents[2] / "tools/examples/train.py"
METHODS = ["fork", "spawn", "forkserver"]
SECONDS = 120


class Table(data.Dataset):
    def __init__(self, epoch=None):
        self.rows = torch.arange(8 << 15).float().reshape(8, -1)
        self.last = self.rows[-1]
        self.epoch = torch.zeros(1) if epoch is None else epoch

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        worker = data.get_worker_info()
        return self.rows[index] + self.last + self.epoch, torch.rand(2), worker.id, worker.seed


class Endless(data.IterableDataset):
    def __iter__(self):
        while True:
            yield torch.zeros(1 << 15)


class Unloadable(data.Dataset):
    def __len__(self):
        return 4

    def __reduce__(self):
        return os._exit, (3,)


def collate(samples):
    return (
        *data.default_collate(samples),
        torch.stack([sample[0] for sample in samples]),
        torch.ones(1),
    )


def epoch_of(kind, method):
    torch.manual_seed(1)
    options = {"shuffle": True, "num_workers": 2, "multiprocessing_context": method}
    return list(kind(Table(), batch_size=2, collate_fn=collate, **options))


def program_save(method, path):
    torch.save(epoch_of(DataLoader, method), path)


def program_shared():
    dataset = Table(torch.zeros(1).share_memory_())
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": "spawn"}
    loader = DataLoader(dataset, **options)
    before = list(loader)[0][0]
    dataset.epoch += 5
    assert torch.equal(next(iter(loader))[0], before + 5)


def program_unloadable():
    options = {"num_workers": 1, "multiprocessing_context": "forkserver", "timeout": 10 * SECONDS}
    with pytest.raises(RuntimeError, match="exited unexpectedly with exit code 3"):
        list(DataLoader(Unloadable(), **options))


def program_break():
    iterator = iter(DataLoader(Endless(), num_workers=1, multiprocessing_context="forkserver"))
    (worker,) = iterator._workers
    worker.terminate = None  # it must stop by itself, though it starts after the group has gone
    data._utils.MP_STATUS_CHECK_INTERVAL = SECONDS
    del iterator
    assert worker.exitcode == 0


def program_endless(method):
    iterator = iter(DataLoader(Endless(), num_workers=2, multiprocessing_context=method))
    held = [next(iterator) for _ in range(4)]
    try:
        print("running", flush=True)
        for batch in iterator:
            held[0] = batch
    except KeyboardInterrupt:
        print("interrupted")


def program_exit():
    global iterator, batch
    iterator = iter(DataLoader(Endless(), num_workers=2, persistent_workers=True))
    batch = next(iterator)


def command(*arguments):
    return [sys.executable, __file__, *map(str, arguments)]


def run(arguments):
    result = subprocess.run(arguments, capture_output=True, text=True, timeout=SECONDS, check=False)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout


@contextlib.contextmanager
def endless(method):
    """The running program. Its workers have its pipes too, so those end only once they have."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command("endless", method), start_new_session=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "running\n", process.stderr.read()
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.filterwarnings("ignore:This DataLoader will", "ignore:.*use of fork.. may lead")
@pytest.mark.parametrize("method", METHODS)
def test_same_batches_where_dev_shm_takes_no_file(method, tmp_path):
    mount = 'mount -t tmpfs -o ro none /dev/shm && exec "$@"'
    confined = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run([*confined, "true"], capture_output=True, check=False).returncode:
        pytest.skip("cannot make a mount namespace")
    run([*confined, *command("save", method, tmp_path / "batches")])
    expected = epoch_of(data.DataLoader, "fork")
    torch.testing.assert_close(torch.load(tmp_path / "batches"), expected, rtol=0, atol=0)


def test_tensor_that_the_program_shared_stays_shared():
    run(command("shared"))


def test_worker_that_dies_before_it_joins():
    run(command("unloadable"))


def test_break_before_the_workers_have_joined():
    run(command("break"))


def test_exit_with_workers_running_and_a_batch_held():
    run(command("exit"))


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_workers_end_when_the_main_process_is_killed(method):
    with endless(method) as process:
        process.kill()
        assert "Traceback" not in process.communicate(timeout=SECONDS)[1]


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["main process", "terminal"])
def test_ctrl_c(kill):
    with endless("fork") as process:
        kill(process.pid, signal.SIGINT)
        output, errors = process.communicate(timeout=SECONDS)
        assert (process.returncode, output) == (0, "interrupted\n"), errors
        assert "Traceback" not in errors


def test_example_trains_under_torchrun():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    output = run([*torchrun, *meeting, "--local-addr", "127.0.0.1", EXAMPLE])
    epochs = re.findall(r"epoch \d: loss ([\d.]+), accuracy (\d+)%", output)
    assert len(epochs) == 3, output
    assert float(epochs[-1][0]) < float(epochs[0][0])
    assert int(epochs[-1][1]) > 80


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    multiprocessing.set_forkserver_preload(["shmbell.torch", "pytest"])
    globals()[f"program_{sys.argv[1]}"](*sys.argv[2:])
