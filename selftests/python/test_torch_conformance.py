# SPDX-License-Identifier: MIT
"""PyTorch's own tests of a backend: an eighth of them, or all with SHMBELL_TEST_CONFORMANCE=all.

Each must pass, and may not skip, unless torch_conformance.txt lists it.
"""

import importlib.util
import multiprocessing
import os
import pathlib
import sys
import types
import unittest
import unittest.mock

import pytest
import torch
from ranks import run_processes

import shmbell.torch  # noqa: F401

RANKS = 4
MORE_RANKS = 8  # for the tests that ask for more
WHOLE = os.environ.get("SHMBELL_TEST_CONFORMANCE") == "all"
VERSION = ".".join(torch.__version__.split(".")[:2])
KNOWN = VERSION in ("2.10", "2.14")  # with any other, every entry of the list holds
ENVIRONMENT = {
    "BACKEND": "shmbell",
    "WORLD_SIZE": str(RANKS),
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "MASTER_ADDR": "127.0.0.1",
}


def load_suite():
    """With our name in place of Gloo's, so that the tests that are only for Gloo or MPI run too."""
    if not importlib.util.find_spec("expecttest"):
        stand_in = sys.modules["expecttest"] = types.ModuleType("expecttest")
        stand_in.TestCase = unittest.TestCase
        stand_in.__spec__ = importlib.util.spec_from_loader("expecttest", None)
    from torch.testing._internal.common_distributed import DistTestCases

    # Many tests that ask for the last two need no GPU. The others skip.
    for feature in ("ddp", "subgroup", "plugin", "gpu", "cuda"):
        DistTestCases.backend_feature[feature].add("shmbell")
    spec = importlib.util.find_spec("torch.testing._internal.distributed.distributed_test")
    source = pathlib.Path(spec.origin).read_text()
    source = source.replace('"gloo"', '"shmbell"').replace("Backend.GLOO", "Backend.SHMBELL")
    source = source.replace('BACKEND != "mpi", ', "False, ")
    source = source.replace('"backend_name") == "shmbell"', '"backend_name") == "gloo"')
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.modules.setdefault("torchvision", None)  # so that the list holds where it is installed
    exec(compile(source, spec.origin, "exec"), vars(module))
    # Those on these lists must give the profiler asynchronous events, which only C++ can make.
    module.PROFILING_SUPPORTED_BACKENDS.remove("shmbell")
    module.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.remove("shmbell")
    return module


def read_list():
    """The names of the tests that do not pass with this version of PyTorch."""
    lines = pathlib.Path(__file__).with_name("torch_conformance.txt").read_text().splitlines()
    entries = [line.split() for line in lines if line.startswith("\t")]
    return {name for name, *versions in entries if not (versions and KNOWN) or VERSION in versions}


with unittest.mock.patch.dict(os.environ, ENVIRONMENT, INIT_METHOD="file://"):
    suite = load_suite()


class Suite(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    __test__ = False


NAMES = unittest.TestLoader().getTestCaseNames(Suite)
LISTED = read_list()
PASSING = [name for name in NAMES if name not in LISTED]


def run_rank(rank, ranks, name, folder):
    """Gives the suite's exit code."""
    os.environ.update(ENVIRONMENT, WORLD_SIZE=str(ranks), TEMP_DIR=str(folder))
    suite.INIT_METHOD = f"file://{folder}/second"
    torch.set_num_threads(1)
    errors, pipe = multiprocessing.Pipe()
    try:
        Suite._run(rank, name, str(folder / "store"), pipe)
    except SystemExit as end:
        assert end.code != Suite.TEST_ERROR_EXIT_CODE, errors.recv()
        return end.code


def run(name, tmp_path):
    reason = getattr(getattr(Suite, name), "__unittest_skip_why__", None)
    assert reason is None, f"skipped: {reason}"
    for ranks in (RANKS, MORE_RANKS):
        folder = tmp_path / str(ranks)
        for part in ("barrier", "test_dir"):
            (folder / part).mkdir(parents=True)
        code = max(run_processes(ranks, run_rank, ranks, name, folder))
        if code != suite.TEST_SKIPS["small_worldsize"].exit_code:
            break
    skips = {skip.exit_code: skip.message for skip in suite.TEST_SKIPS.values()}
    assert code == 0, f"skipped: {skips.get(code)}"


@pytest.mark.parametrize("name", PASSING if WHOLE else PASSING[::8])
def test_passes(name, tmp_path):
    run(name, tmp_path)


if WHOLE and KNOWN:

    @pytest.mark.parametrize("name", [name for name in NAMES if name in LISTED])
    def test_is_rightly_listed(name, tmp_path):
        with pytest.raises(AssertionError):
            run(name, tmp_path)
