"""Linking the kernels that are not prebuilt, through llvmlite alone.

Importing Numba costs more than most commands compute, so a run that finds them cached never does.
"""

from typing import Any

import llvmlite.binding as llvm

from spcli.kernels.cpu.launch import Signature, entry_type
from spcli.kernels.cpu.object_cache import ObjectCache
from spcli.kernels.cpu.prebuilt.library import symbol_of
from spcli.kernels.kernel import Kernel


class Loader:
    """Not thread-safe: the device holds a lock around it."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.cache = ObjectCache(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
        self.engine = llvm.create_lljit_compiler()
        self.libraries: list[Any] = []  # dropping one would unload its code

    def link(self, code: bytes, kernel: Kernel, signature: Signature) -> Any:
        name = symbol_of(kernel, signature)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        library = builder.export_symbol(name).link(self.engine, f"k{len(self.libraries)}")
        self.libraries.append(library)
        return entry_type(signature)(library[name])
