# SPDX-License-Identifier: MIT
"""Builds the Python package's extension, and the libraries that it carries, with CMake."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

EXTENSION = "pindown._core"


def version() -> str:
    header = Path("include/pindown/pindown.h").read_text(encoding="utf-8")
    return str(re.findall(r'define PINDOWN_VERSION "(.*)"', header)[0])


class BuildWithCMake(build_ext):  # type: ignore[misc]
    def run(self) -> None:
        include = Path(sysconfig.get_path("include"))
        if not (include / "Python.h").exists():
            sys.exit(f"pindown needs Python's headers in {include}: install python3-dev or -devel")
        if not shutil.which("cmake"):
            sys.exit("pindown needs CMake 3.21 or later to be built: install cmake")
        package = Path(self.get_ext_fullpath(EXTENSION)).parent
        package.mkdir(parents=True, exist_ok=True)
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(len(os.sched_getaffinity(0)))
        with tempfile.TemporaryDirectory() as build:
            options = ["-DPINDOWN_BUILD_TESTS=OFF", f"-DPINDOWN_PYTHON_INCLUDE={include}"]
            subprocess.run(["cmake", "-S", ".", "-B", build, *options], check=True)
            target = ["--target", "pindown-python", "--parallel", jobs]
            subprocess.run(["cmake", "--build", build, *target], check=True)
            for library in Path(build, "python/pindown").glob("*.so*"):
                shutil.copy(library, package)


setup(
    version=version(),
    packages=["pindown"],
    package_dir={"": "python"},
    package_data={"pindown": ["py.typed", "*.pyi"]},
    ext_modules=[Extension(EXTENSION, sources=[], py_limited_api=True)],
    cmdclass={"build_ext": BuildWithCMake},
    options={"build": {"build_base": "build/pip"}, "bdist_wheel": {"py_limited_api": "cp311"}},
)
