"""Compiles the common kernels as the package is built. All else is in pyproject.toml."""

import platform
import subprocess
import sys

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

PACKAGE = "spcli.kernels.cpu.prebuilt"


class BuildKernels(build_ext):
    def build_extension(self, extension):
        path = self.get_ext_fullpath(extension.name)
        subprocess.run([sys.executable, "-m", f"{PACKAGE}.build", path], check=True)


# As an extension it gets the wheel tagged for this platform and Python, and is built in place for
# an editable install. On other processors every kernel compiles on first use.
extensions = [Extension(f"{PACKAGE}.kernels", [])] if platform.machine() == "x86_64" else []
setup(ext_modules=extensions, cmdclass={"build_ext": BuildKernels})
