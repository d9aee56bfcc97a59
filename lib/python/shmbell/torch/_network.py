# SPDX-License-Identifier: MIT
"""Where rank 0 of a ucx: group listens, and what else such a group needs of its process."""

from __future__ import annotations

import contextlib
import fcntl
import ipaddress
import os
import resource
import socket
from collections.abc import Iterator
from typing import Any

from torch._C._distributed_c10d import Store

_SIOCGIFADDR = 0x8915
_GLOBAL_SCOPE = "00"  # in /proc/net/if_inet6

# For UCX itself, and for a connection to each rank through UCX, the roster and shared memory.
_DESCRIPTORS, _DESCRIPTORS_EACH = 64, 4


def address(host: str, port: int) -> str:
    return f"ucx:[{host}]:{port}" if ":" in host else f"ucx:{host}:{port}"


def _store_host(store: Store) -> str:
    """The name by which this rank has reached its TCPStore, or "" for any other store."""
    inner: Any = store
    while hasattr(inner, "underlying_store"):
        inner = inner.underlying_store
    return str(getattr(inner, "host", ""))


def _interface_address(name: str) -> str:
    with contextlib.suppress(OSError), socket.socket() as probe:
        request = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
        return socket.inet_ntoa(request[20:24])
    with contextlib.suppress(OSError), open("/proc/net/if_inet6") as table:
        for number, _, _, scope, _, interface in map(str.split, table):
            if interface == name and scope == _GLOBAL_SCOPE:
                return str(ipaddress.IPv6Address(int(number, 16)))
    raise OSError(f"GLOO_SOCKET_IFNAME names {name}, which is no interface with an address")


def _routes(host: str) -> list[tuple[str, str]]:
    """For each of the host's addresses that has a route, ours on that route and the host's."""
    routes = []
    for family, kind, _, _, theirs in socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM):
        with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
            probe.connect(theirs)  # sends nothing
            routes.append((probe.getsockname()[0], probe.getpeername()[0]))
    return routes


def _is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host).is_loopback


def _everywhere() -> str:
    with contextlib.suppress(OSError), socket.socket(socket.AF_INET6) as probe:
        if not probe.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
            return "::"
    return "0.0.0.0"


def choose_host(store: Store) -> tuple[str, str]:
    """Where rank 0 listens, and the host that it gives the others. "" stands for the store's.

    A machine's own name often gives it a loopback address, so the store's machine cannot tell how
    others reach it. But they know, having reached the store.
    """
    if interfaces := os.environ.get("GLOO_SOCKET_IFNAME"):
        ours = _interface_address(interfaces.split(",")[0])
        return ours, ours
    if host := _store_host(store):
        routes = _routes(host)
        if routes and not any(ours == theirs or _is_loopback(ours) for ours, theirs in routes):
            return routes[0][0], routes[0][0]
        return _everywhere(), ""
    name = socket.gethostname()
    with contextlib.suppress(socket.gaierror):
        for ours, theirs in _routes(name):
            if ours == theirs and not _is_loopback(ours):
                return ours, ours
    return _everywhere(), name


def reach(store: Store, host: str, port: int) -> str:
    """The address for the host that choose_host() gave. A join would wait for a route to it."""
    host = host or _store_host(store)
    with contextlib.suppress(socket.gaierror):  # the join tells a failure that may pass
        if not _routes(host):
            raise OSError(f"there is no route to {host}")
    return address(host, port)


@contextlib.contextmanager
def reserved_port(host: str) -> Iterator[int]:
    """A free port. The kernel gives it to nobody else meanwhile, but the library can listen on it.

    That holds because both sockets have SO_REUSEADDR, and this one does not listen.
    """
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((host, 0))
        yield holder.getsockname()[1]


def allow_descriptors(ranks: int) -> None:
    """Raises the soft limit on open files by a group's share, so that the program keeps its own."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = soft + _DESCRIPTORS + _DESCRIPTORS_EACH * ranks
    with contextlib.suppress(ValueError, OSError):  # then the join says what is lacking
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard), hard))
