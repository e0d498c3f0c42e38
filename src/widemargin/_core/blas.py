"""The BLAS and LAPACK routines that must work in place and without the GIL, which SciPy's wrappers keep.

Symmetric matrices are C-ordered, in float64 or float32, and only their upper triangle counts.
"""

import ctypes
from functools import cache, partial
from typing import Any

from numba.extending import get_cython_function_address
from scipy.linalg.blas import dtrsv, strsv

from widemargin._core.threads import in_parallel, slices_of
from widemargin._core.types import Floats

# By the size of an entry: the first letter of a routine, and the type of its numbers.
_PRECISIONS = {4: ("s", ctypes.c_float), 8: ("d", ctypes.c_double)}
# A factorisation of this order repays threads, which share it out in panels of this width, or in so many.
_WORTH_THREADS, _PANEL, _MOST_PANELS = 450, 96, 28


@cache
def _routine(library: str, name: str, arity: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(address)


@cache
def _reference(value: int | float, kind: Any = ctypes.c_int) -> Any:
    """Fortran takes even numbers by reference."""
    return ctypes.byref(kind(value))


def add_squares(tile: Floats, sign: float, out: Floats) -> None:
    """out += sign * tile' tile, in float32 or float64."""
    (count, order), (letter, kind) = map(_reference, tile.shape), _PRECISIONS[tile.itemsize]
    factor, one = _reference(sign, kind), _reference(1.0, kind)
    _routine("blas", f"{letter}syrk", 10)(
        b"L", b"N", order, count, factor, tile.ctypes.data, order, one, out.ctypes.data, order
    )


def factor_in_place(matrix: Floats, threads: int = 1) -> bool:
    """Replace a matrix by its Cholesky factor, and tell whether it was positive definite.

    On threads it goes by panels. The next panel is brought up to date first, and is factored beside the other updates.
    """
    order = len(matrix)
    if threads == 1 or order < _WORTH_THREADS:
        return _factor(matrix, slice(0, order))
    panels, stride = slices_of(order, max(_PANEL, order // _MOST_PANELS)), _reference(order)
    letter, kind = _PRECISIONS[matrix.itemsize]
    one, minus_one = _reference(1.0, kind), _reference(-1.0, kind)

    def at(rows: slice, columns: slice) -> tuple[int, Any]:
        return first + matrix.itemsize * (rows.start * order + columns.start), stride

    def finish(own: slice) -> bool:
        rest, is_definite = slice(own.stop, order), _factor(matrix, own)
        _routine("blas", f"{letter}trsm", 11)(
            b"R", b"L", b"T", b"N", _size(rest), _size(own), one, *at(own, own), *at(own, rest)
        )
        return is_definite

    def update(done: slice, own: slice) -> bool:
        rest = slice(own.start, order)
        sizes = _size(rest), _size(own), _size(done)
        _routine("blas", f"{letter}gemm", 13)(
            b"N", b"T", *sizes, minus_one, *at(done, rest), *at(done, own), one, *at(own, rest)
        )
        return finish(own) if own.start == done.stop else True

    first = matrix.ctypes.data
    steps = (in_parallel(partial(update, done), panels[place:], threads) for place, done in enumerate(panels[:-1], 1))
    return finish(panels[0]) and all(map(all, steps))


def _size(part: slice) -> Any:
    return _reference(part.stop - part.start)


def _factor(matrix: Floats, part: slice) -> bool:
    corner, failure = matrix.ctypes.data + matrix.itemsize * part.start * (len(matrix) + 1), ctypes.c_int()
    potrf = _routine("lapack", f"{_PRECISIONS[matrix.itemsize][0]}potrf", 5)
    potrf(b"L", _size(part), corner, _reference(len(matrix)), ctypes.byref(failure))
    return not failure.value


def solve_factored(factor: Floats, right: Floats) -> Floats:
    trsv = dtrsv if factor.itemsize == 8 else strsv
    return trsv(factor.T, trsv(factor.T, right, lower=True), lower=True, trans=True)


def solve_backwards(factor: Floats, right: Floats) -> Floats:
    """The solution of U x = right, for the upper triangle U."""
    return dtrsv(factor.T, right, lower=True, trans=True)


def solve_forwards_in_place(factor: Floats, rights: Floats) -> None:
    """Replace each row r of `rights` by the solution of U' x = r."""
    (count, order), one = map(_reference, rights.shape), _reference(1.0, ctypes.c_double)
    _routine("blas", "dtrsm", 11)(
        b"L", b"L", b"N", b"N", order, count, one, factor.ctypes.data, order, rights.ctypes.data, order
    )
