"""How inner loops are compiled.

Compiled functions are serial, release the GIL and allocate nothing. Each call does a bounded amount of work, so that
Python regains control often enough for Ctrl-C, time limits and progress.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from widemargin._core.code_cache import keep_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])


def _if_known(**options: Any) -> dict[str, Any]:
    """Those of Numba's undocumented options that this version has. They only save time."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    return {name: value for name, value in options.items() if hasattr(CPUTargetOptions, name)}


# Full fastmath would assume that nothing is infinite, and the hard margin's bounds are.
OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    **_if_known(no_cfunc_wrapper=True, _nrt=False),
}

# Matrix entries that one compiled call may visit: about a tenth of a second.
WORK_PER_CALL = 50_000_000
# Of the bits of a float64.
EXPONENT_BITS = 0x7FF << 52


@contextmanager
def _ctrl_c_held() -> Iterator[None]:
    """Put off Ctrl-C until the block ends. LLVM calls back into Python, and an exception raised there is dropped."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed: list[int] = []
    signal.signal(signal.SIGINT, lambda number, _frame: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(signal.SIGINT, None)


def compiled(function: Function, **overrides: Any) -> Function:
    """Compile on first use, and keep the machine code on disk for later processes."""
    dispatcher = njit(function, **{**OPTIONS, "nogil": True, **overrides})
    if "_nrt" in OPTIONS:  # Code that uses Numba's allocator cannot be loaded without setting up the compiler.
        keep_on_disk(dispatcher, overrides)
    if hasattr(dispatcher, "compile"):  # NUMBA_DISABLE_JIT leaves a plain function.
        dispatcher.compile = _ctrl_c_held()(dispatcher.compile)
    return cast(Function, dispatcher)


def strictly_compiled(function: Function) -> Function:
    """Compile with IEEE arithmetic, in the order written."""
    return compiled(function, fastmath=False)


def helper(function: Function, **overrides: Any) -> Function:
    """Compile a function that only other compiled functions call."""
    return cast(Function, njit(function, **{**OPTIONS, **_if_known(no_cpython_wrapper=True), **overrides}))


def strict_helper(function: Function) -> Function:
    return helper(function, fastmath=False)


def inlined(function: Function) -> Function:
    return helper(function, forceinline=True)


def pasted(function: Function) -> Function:
    """Inlined before it is compiled. A wrapper that is compiled apart optimises all that it calls once more."""
    return helper(function, inline="always")


def strict_inlined(function: Function) -> Function:
    return helper(function, forceinline=True, fastmath=False)


def ordered_inlined(function: Function) -> Function:
    """In the order written, though a product may be fused with a sum."""
    return helper(function, forceinline=True, fastmath={"contract"})


@intrinsic
def bits_of(_context: Any, _value: Any) -> Any:
    """The bits of a float64, as an integer."""
    return types.int64(types.float64), lambda _c, builder, _s, arguments: builder.bitcast(arguments[0], ir.IntType(64))


@intrinsic
def float_of(_context: Any, _bits: Any) -> Any:
    return types.float64(types.int64), lambda _c, builder, _s, arguments: builder.bitcast(arguments[0], ir.DoubleType())


def _prefetcher(locality: int) -> Any:
    @intrinsic
    def prefetch(_context: Any, array: Any, _position: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
            data = context.make_array(array)(context, builder, arguments[0]).data
            pointer = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
            flag = ir.IntType(32)
            kind = ir.FunctionType(ir.VoidType(), [pointer.type, flag, flag, flag])
            function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
            builder.call(function, [pointer, flag(0), flag(locality), flag(1)])

        return types.void(array, types.uint64), generate

    return prefetch


# Ask for the cache line at a flat position of an array, into the first cache or only the second. A position past the
# end is harmless.
prefetch, prefetch_for_later = _prefetcher(3), _prefetcher(2)


@intrinsic
def use_widest_vectors(_context: Any) -> Any:
    """Let the calling function use 512-bit registers where there are any. LLVM avoids them by default."""

    def generate(_context: Any, builder: Any, _signature: Any, _arguments: Any) -> None:
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')  # llvmlite's own `add` lacks this one.

    return types.void(), generate
