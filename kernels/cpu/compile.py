"""Kernel -> object code, through Numba. Imported only when the cache has no entry."""

import re
from functools import cache, reduce
from typing import Any

import spcli.kernels.cpu.numba_settings  # noqa: F401  (it must be the first to import Numba)

# isort: split

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import alloca_once
from numba.extending import intrinsic

from spcli.kernels.cpu import intrinsics
from spcli.kernels.cpu.launch import Signature
from spcli.kernels.kernel import Kernel, is_kernel, rebind
from spcli.kernels.primitives import scalars

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
# Most loops run over a short row. Unrolled, each would end in two mispredicted branches, not one.
llvm.set_option("spcli", "-unroll-runtime=false")

I1, I8, I32, I64, I128 = map(ir.IntType, (1, 8, 32, 64, 128))


def _instruction(signature: Any, emit: Any) -> tuple[Any, Any]:
    return signature, lambda context, builder, _, arguments: emit(builder, *arguments)


def _leading_zeros(context: Any, word: Any) -> Any:
    return _instruction(types.int64(types.uint64), lambda build, x: build.ctlz(x, I1(0)))


def _trailing_zeros(context: Any, word: Any) -> Any:
    return _instruction(types.int64(types.uint64), lambda build, x: build.cttz(x, I1(0)))


def _set_bits(context: Any, word: Any) -> Any:
    return _instruction(types.int64(types.uint64), lambda build, x: build.ctpop(x))


def _multiply_high(context: Any, a: Any, b: Any) -> Any:
    def emit(build: Any, x: Any, y: Any) -> Any:
        product = build.mul(build.zext(x, I128), build.zext(y, I128))
        return build.trunc(build.lshr(product, I128(64)), I64)

    return _instruction(types.uint64(types.uint64, types.uint64), emit)


def _select(context: Any, condition: Any, chosen: Any, other: Any) -> Any:
    def emit(build: Any, *operands: Any) -> Any:
        selected = build.select(*operands)
        selected.set_metadata("unpredictable", build.module.add_metadata([]))
        return selected

    return _instruction(types.uint64(types.boolean, types.uint64, types.uint64), emit)


def _address(build: Any, array: Any, at: Any, element: Any) -> Any:
    return build.bitcast(build.gep(array, [at]), element.as_pointer())


def _load_word(context: Any, text: Any, at: Any) -> Any:
    def emit(build: Any, array: Any, index: Any) -> Any:
        return build.load(_address(build, array, index, I64), align=1)

    return _instruction(types.uint64(text, types.int64), emit)


def _store_word(context: Any, text: Any, at: Any, word: Any) -> Any:
    def emit(build: Any, array: Any, index: Any, value: Any) -> None:
        build.store(value, _address(build, array, index, I64), align=1)

    return _instruction(types.void(text, types.int64, types.uint64), emit)


def _prefetch(context: Any, array: Any, at: Any) -> Any:
    def emit(build: Any, base: Any, index: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        hint = build.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        read, keep_in_all_caches, data = I32(0), I32(3), I32(1)
        build.call(hint, [_address(build, base, index, I8), read, keep_in_all_caches, data])

    return _instruction(types.void(array, types.int64), emit)


def _first_lanes(build: Any, vector: Any, items: Any, rest: int) -> Any:
    """A vector of array[at:][:count], filled up with `rest`. Nothing past those items is read."""
    array, at, count = items
    numbers, flags = (ir.VectorType(item, vector.count) for item in (I32, I1))
    counts = build.insert_element(numbers(None), build.trunc(count, I32), I32(0))
    counts = build.shuffle_vector(counts, counts, numbers(None))
    is_read = build.icmp_signed("<", numbers(list(range(vector.count))), counts)
    address = _address(build, array, at, vector)
    kind = ir.FunctionType(vector, [address.type, I32, flags, vector])
    name = f"llvm.masked.load.v{vector.count}{vector.element}.p0"
    load = build.module.declare_intrinsic(name, fnty=kind)
    return build.call(load, [address, I32(1), is_read, vector([rest] * vector.count)])


def _common_lanes(context: Any, a: Any, i: Any, a_count: Any, b: Any, j: Any, b_count: Any) -> Any:
    lanes = intrinsics.LANES
    vector, numbers = (ir.VectorType(x, lanes) for x in (ir.IntType(a.dtype.bitwidth), I32))

    def emit(build: Any, *operands: Any) -> Any:
        ours = _first_lanes(build, vector, operands[:3], rest=-1)
        theirs = _first_lanes(build, vector, operands[3:], rest=-2)
        orders = (numbers([lane ^ turn for lane in range(lanes)]) for turn in range(lanes))
        turned = (build.shuffle_vector(theirs, theirs, order) for order in orders)
        found = reduce(build.or_, [build.icmp_signed("==", ours, own) for own in turned])
        return build.zext(build.bitcast(found, ir.IntType(lanes)), I64)

    return _instruction(types.uint64(a, *[types.int64] * 2, b, *[types.int64] * 2), emit)


def _local_array(context: Any, like: Any, count: Any) -> Any:
    def emit(context: Any, build: Any, *_: Any) -> Any:
        items = ir.ArrayType(context.get_data_type(like.dtype), count.literal_value)
        return build.bitcast(alloca_once(build, items), context.get_value_type(like))

    return like(like, count), emit


def _extreme(of_floats: str, of_integers: str) -> Kernel:
    """LLVM's own, which let NaN win as NumPy's do. Unlike with those, a loop of them vectorises."""

    def extreme(context: Any, a: Any, b: Any) -> Any:
        is_float = isinstance(a, types.Float)
        kind, name = (types.float64, of_floats) if is_float else (types.int64, of_integers)

        def emit(build: Any, x: Any, y: Any) -> Any:
            signature = ir.FunctionType(x.type, [x.type, x.type])
            return build.call(build.module.declare_intrinsic(name, [x.type], signature), [x, y])

        return _instruction(kind(kind, kind), emit)

    return extreme


def _fetch_add(context: Any, counter: Any, amount: Any) -> Any:
    def emit(build: Any, address: Any, value: Any) -> Any:
        return build.atomic_rmw("add", address, value, "monotonic")

    return _instruction(types.int64(counter, types.int64), emit)


INSTRUCTIONS: dict[Kernel, Kernel] = {
    intrinsics.leading_zeros: _leading_zeros,
    intrinsics.trailing_zeros: _trailing_zeros,
    intrinsics.set_bits: _set_bits,
    intrinsics.multiply_high: _multiply_high,
    intrinsics.select: _select,
    intrinsics.load_word: _load_word,
    intrinsics.store_word: _store_word,
    intrinsics.common_lanes: _common_lanes,
    intrinsics.local_array: _local_array,
    intrinsics.prefetch: _prefetch,
    scalars.larger: _extreme("llvm.maximum", "llvm.smax"),
    scalars.smaller: _extreme("llvm.minimum", "llvm.smin"),
}

# Each thread calls this once, and claims runs of slices from the shared counter. Long runs first
# keep threads off each other's pages, which both would fault in; short ones last even out the end.
ENTRY = """
def entry(counter, work, step, threads, {parameters}):
    first = 0
    while first < work:
        share = step * max(1, (work - fetch_add(counter, 0)) // (3 * threads * step))
        first = fetch_add(counter, share)
        begin = first
        while begin < min(first + share, work):
            kernel(begin, min(begin + step, work), {arguments})
            begin += step
"""


def _translate(value: Any) -> Any:
    return _jit(value) if is_kernel(value) else value


@cache
def _jit(function: Any) -> Any:
    if function in INSTRUCTIONS:
        return intrinsic(prefer_literal=True)(INSTRUCTIONS[function])
    return numba.njit(
        rebind(function, _translate),
        error_model="numpy",
        fastmath={"reassoc", "contract"} if function.reassociate else False,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


def _without_aliasing(assembly: str, name: str) -> str:
    """Tell LLVM that the arrays after the counter do not overlap where they are written."""
    start = re.search(rf"^define .*{re.escape(name)}\"?\(ptr", assembly, re.MULTILINE)
    assert start is not None
    parameters, newline, rest = assembly[start.end() :].partition("\n")
    return assembly[: start.end()] + parameters.replace(", ptr ", ", ptr noalias ") + newline + rest


def compile_object(
    kernel: Kernel, signature: Signature, name: str, cpu: str, features: str
) -> bytes:
    """Object code that exports `name`, and needs nothing of Numba's at run time.

    In a signature, `int` is passed by value, `*T` is an array and `&T` a scalar passed by address.
    Arrays are bare pointers, which spares every access the test for a negative index.
    """
    names = [f"p{number}" for number in range(len(signature))]
    uses = [
        f"{own}[0]" if kind.startswith("&") else own
        for own, kind in zip(names, signature, strict=True)
    ]
    scope = {"kernel": _jit(kernel), "fetch_add": intrinsic(_fetch_add)}
    exec(ENTRY.format(parameters=", ".join(names), arguments=", ".join(uses)), scope)
    parameters = [
        types.int64 if kind == "int" else types.CPointer(numba.from_dtype(np.dtype(kind[1:])))
        for kind in ("*q", "int", "int", "int", *signature)
    ]
    entry = numba.cfunc(types.void(*parameters), error_model="numpy")(scope["entry"])

    # With all else internal, LLVM proves that nothing raises and drops Numba's error handling.
    module = llvm.parse_assembly(_without_aliasing(entry.inspect_llvm(), entry.native_name))
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name != entry.native_name:
            symbol.linkage = "internal"
            if symbol.is_function:
                symbol.add_function_attribute("alwaysinline")
    module.get_function(entry.native_name).name = name
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=cpu, features=features, opt=3, reloc="pic", codemodel="small"
    )
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.slp_vectorization = True
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    if re.search(r"numba\.dynamic\.globals|numba_do_raise", str(module)):
        raise TypeError(f"{kernel.__name__} may raise, or refers to a global array")
    code: bytes = machine.emit_object(module)
    return code
