# SPDX-License-Identifier: MIT
"""The extension shmbell._ext, with the library compiled in. pyproject.toml has the rest."""

import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Python has no calls for observing regions, which alone need libmnl.
LEFT_OUT = {
    "lib/group/inspect.c",
    "lib/region/kernel_observe.c",
    "lib/region/netlink.c",
    "lib/region/observe.c",
}
EXPORTS = "lib/python/exports.map"


class BuildInParallel(build_ext):
    """setuptools compiles the sources of one extension one after the other."""

    def build_extensions(self):
        compile_some = self.compiler.compile

        def compile_all(sources, **options):
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                objects = pool.map(lambda source: compile_some([source], **options), sources)
                return [path for (path,) in objects]

        self.compiler.compile = compile_all
        super().build_extensions()


def files(*patterns):
    return sorted({path for each in patterns for path in glob(each, recursive=True)} - LEFT_OUT)


header = Path("lib/include/shmbell/shmbell.h").read_text(encoding="utf-8")
# In a new setuptools, any CFLAGS replace all of Python's own flags.
optimise = [] if re.search(r"(^|\s)-O", os.environ.get("CFLAGS", "")) else ["-O2"]
# A conda environment's flags put GNU libiconv's header, if it has that, in front of libc's.
iconv = ["iconv"] if Path(sys.base_prefix, "lib/libiconv.so").exists() else []

setup(
    version=re.search(r'#define SHMBELL_VERSION "(.*)"', header)[1],
    # Old and new setuptools have no way in common to say this in pyproject.toml.
    license="MIT",
    license_files=["LICENSES/MIT"],
    ext_modules=[
        Extension(
            "shmbell._ext",
            sources=files("lib/**/*.c"),
            depends=[*files("lib/**/*.h", "uapi/**/*.h"), EXPORTS],
            include_dirs=["lib/include", "lib", "uapi"],
            libraries=iconv,
            define_macros=[("_GNU_SOURCE", "1"), ("_FILE_OFFSET_BITS", "64")],
            extra_compile_args=["-std=gnu11", "-pthread", "-fvisibility=hidden", *optimise],
            extra_link_args=[
                "-pthread",
                "-Wl,--wrap=munmap",  # see lib/python/pin.c
                f"-Wl,--version-script={EXPORTS}",
            ],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildInParallel},
    options={
        "bdist_wheel": {"py_limited_api": "cp311"},
        # build/lib is make's.
        "build": {"build_base": "build/setuptools"},
    },
)
