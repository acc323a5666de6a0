"""Finding the machine's cards, and starting one."""

from functools import cache
from typing import Any

from spcli.kernels.device import Device
from spcli.kernels.errors import Refusal

INSUFFICIENT_DRIVER, NO_DEVICE = 35, 100  # cudaError_t
MOST_SHARED_MEMORY = 97  # cudaDeviceAttr: the bytes that a block may ask for
INSTALL = "install spcli with its cuda12 or cuda13 extra, to match the driver"


def _import_cupy() -> Any:
    try:
        import cupy
    except Exception as error:  # beside another package's CUDA libraries, it raises TypeError
        is_absent = isinstance(error, ImportError) and error.name == "cupy"
        state = "is not installed" if is_absent else "cannot be loaded"
        raise Refusal(f"no GPU: CuPy {state}; {INSTALL}, or use --device cpu") from error
    return cupy


def count_gpus() -> int:
    """The number of usable cards. Where there is none, a refusal that says why."""
    runtime = _import_cupy().cuda.runtime
    try:
        count, status = int(runtime.getDeviceCount()), NO_DEVICE
    except runtime.CUDARuntimeError as error:
        count, status = 0, error.status
    if count:
        return count
    causes = {
        INSUFFICIENT_DRIVER: "the NVIDIA driver is missing or older than CuPy's CUDA; update it",
        NO_DEVICE: "the driver finds no device; check nvidia-smi and CUDA_VISIBLE_DEVICES",
    }
    cause = causes.get(status, f"CUDA fails with error {status}; check nvidia-smi")
    raise Refusal(f"no GPU: {cause}, or use --device cpu")


def describe_gpu(number: int) -> tuple[str, int]:
    """A card's name, and its memory in bytes."""
    properties = _import_cupy().cuda.runtime.getDeviceProperties(number)
    return properties["name"].decode(), properties["totalGlobalMem"]


def open_gpu(number: int) -> Device:
    """Make a card the current one for this thread."""
    if number >= (count := count_gpus()):
        raise Refusal(f"no device gpu:{number}: there are {count}; `spcli devices` lists them")
    cupy = _import_cupy()
    try:
        gpu = _started(cupy, number)
    except (
        *(RuntimeError, OSError, ImportError, MemoryError, Refusal),
        cupy.cuda.compiler.CompileException,
    ) as error:
        raise Refusal(f"cannot start gpu:{number}: {error}; free the card, or {INSTALL}") from error
    gpu.use()
    return gpu


@cache
def _started(cupy: Any, number: int) -> Device:
    """The one device object of a card, in which its compile time adds up."""
    from spcli.kernels.gpu.device import Gpu
    from spcli.kernels.gpu.numerics import follow_numpy
    from spcli.kernels.gpu.tuning import Tuning

    follow_numpy()
    usual = Tuning()
    shared_bytes = cupy.cuda.runtime.deviceGetAttribute(MOST_SHARED_MEMORY, number)
    gpu = Gpu(cupy, number, usual._replace(shared_bytes=max(shared_bytes, usual.shared_bytes)))
    gpu.use()
    gpu.running_total(gpu.empty(0, int))  # needs the context, some memory and the compiler
    return gpu
