# SPDX-License-Identifier: MIT
"""The Python package's extension, with the library compiled in."""

from glob import glob

from setuptools import Extension, setup

# Python has no calls for observing regions, which alone need libmnl.
OBSERVING = {
    "lib/group/inspect.c",
    "lib/region/kernel_observe.c",
    "lib/region/netlink.c",
    "lib/region/observe.c",
}

setup(
    name="shmbell",
    package_dir={"": "lib/python"},
    packages=["shmbell"],
    ext_modules=[
        Extension(
            "shmbell._ext",
            sorted({*glob("lib/*/*.c"), *glob("lib/*/*/*.c")} - OBSERVING),
            include_dirs=["lib", "lib/include", "uapi"],
            define_macros=[("_GNU_SOURCE", None), ("_FILE_OFFSET_BITS", "64")],
            extra_compile_args=["-std=gnu11", "-O2", "-pthread", "-fvisibility=hidden"],
            extra_link_args=[
                "-pthread",
                "-Wl,--wrap=munmap",  # see lib/python/pin.c
                "-Wl,--version-script=lib/python/exports.map",
            ],
            py_limited_api=True,
        )
    ],
)
