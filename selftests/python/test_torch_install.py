# SPDX-License-Identifier: MIT
"""Building the package in PyTorch's own environment, among all the headers that it brings."""

import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FLAGS = f"{sysconfig.get_config_var('CFLAGS')} -O0 -g0"


def test_pip_builds_a_package_that_works(tmp_path):
    pytest.importorskip("setuptools.command.bdist_wheel")
    # Not imported: on Python 3.11 that would break later imports of setuptools.
    if not importlib.util.find_spec("pip"):
        pytest.skip("this interpreter has no pip")
    tree = tmp_path / "tree"
    for name in "lib", "uapi", "LICENSES":
        shutil.copytree(ROOT / name, tree / name)
    for name in "pyproject.toml", "setup.py", "README.md":
        shutil.copy(ROOT / name, tree)
    options = {"cwd": tmp_path, "check": True, "env": os.environ | {"CFLAGS": FLAGS}}
    install = ["pip", "install", "--no-index", "--no-build-isolation", "--target", "site", tree]
    subprocess.run([sys.executable, "-m", *install], **options)
    program = "import shmbell; assert shmbell.join().ranks == 1"
    subprocess.run([sys.executable, "-S", "-c", program], **options | {"cwd": tmp_path / "site"})
