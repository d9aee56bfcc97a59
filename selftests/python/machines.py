# SPDX-License-Identifier: MIT
"""The machines of selftests/netns/enter, for processes that a test forks or starts."""

import contextlib
import ctypes
import os
import pathlib
import socket
import subprocess

import pytest

ENTER = pathlib.Path(__file__).parents[1] / "netns/enter"
CLONE_NEWNS, CLONE_NEWUTS, MS_BIND = 0x20000, 0x4000000, 0x1000

libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _join(namespace):
    with open(namespace) as file:
        _check(libc.setns(file.fileno(), 0))


def cover(path, other):
    """From now on a process that has entered a machine finds the other file at the path."""
    _check(libc.mount(os.fsencode(other), os.fsencode(path), None, ctypes.c_ulong(MS_BIND), None))


class Machines:
    """Machine N is nodeN. As on Debian, its own name gives it 127.0.1.1."""

    def __init__(self, pid, folder):
        self.namespaces = f"/proc/{pid}/ns"
        self.folder = folder
        for machine in range(4):
            hosts = ["127.0.0.1 localhost\n"]
            for n in range(4):
                hosts += f"{'127.0.1.1' if n == machine else f'10.77.0.{n + 1}'} node{n}\n"
            (folder / f"hosts{machine}").write_text("".join(hosts))

    def enter(self, machine):
        """Moves the calling process, which must have one thread."""
        if not os.path.samefile(f"{self.namespaces}/user", "/proc/self/ns/user"):
            _join(f"{self.namespaces}/user")
        _join(f"{self.namespaces}/mnt")
        _join(f"/run/netns/machine{machine}")
        _check(libc.unshare(CLONE_NEWNS | CLONE_NEWUTS))
        socket.sethostname(f"node{machine}")
        cover("/etc/hosts", self.folder / f"hosts{machine}")
        if os.path.exists("/dev/shmbell"):  # the module reaches other network namespaces
            cover("/dev/shmbell", "/dev/null")


@contextlib.contextmanager
def make_machines(folder):
    command = [ENTER, "sh", "-c", "echo $$ && exec cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as holder:
        pid = holder.stdout.readline()
        if not pid and holder.wait() == 77:
            pytest.skip(holder.stderr.read())
        assert pid, holder.stderr.read()
        try:
            yield Machines(int(pid), folder)
        finally:
            holder.kill()
