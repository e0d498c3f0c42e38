"""The losses in compiled code. A number picks one for each block of rows, so a pass is compiled once for them all."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from widemargin._core.compiled import helper, ordered_inlined, pasted, use_widest_vectors
from widemargin._core.types import EPSILON, Floats
from widemargin._problems.form import Form, Shape
from widemargin._problems.losses import modules

# A loss as compiled loops take it: its number, a factor on the rows' weights, and its shape.
Packed: TypeAlias = tuple[int, float, Shape]

_FAMILIES = [module for module in modules() if "derivatives" in vars(module)]
_NUMBERS = {module.__name__: number for number, module in enumerate(_FAMILIES)}


def number_of(form: Form) -> int:
    return _NUMBERS[form.module]


def _chosen(functions: Sequence[Callable[..., Any]]) -> Callable[..., Any]:
    """One compiled function, whose first argument says which of these to call with the rest."""
    first, others = functions[0], _chosen(functions[1:]) if len(functions) > 1 else None
    if others is None:
        return pasted(lambda _number, arguments: first(*arguments))
    return pasted(lambda number, arguments: first(*arguments) if number == 0 else others(number - 1, arguments))


def _named_for(of_row: Callable[..., Any], loop: Callable[..., None]) -> Callable[..., None]:
    """Stored code is linked by name. Under one name, a loss could get the loop that was stored for another."""
    loop.__qualname__ = f"{of_row.__module__}.{of_row.__name__}.loop"
    return helper(loop, fastmath={"contract"})


def _derivatives_of_block(derivatives: Callable[..., tuple[float, float, float]]) -> Callable[..., None]:
    def loop(scores: Floats, target: Floats, weight: Floats, price: float, shape: Shape, out: Floats) -> None:
        use_widest_vectors()
        values, multipliers, curvature = out[0], out[1], out[2]
        for i in range(len(scores)):
            (value, multiplier, second), cost = derivatives(scores[i], target[i], shape), price * weight[i]
            values[i], multipliers[i], curvature[i] = cost * value, cost * multiplier, cost * second

    return _named_for(derivatives, loop)


def _conjugates_of_block(conjugate: Callable[..., float]) -> Callable[..., None]:
    def loop(multipliers: Floats, target: Floats, weight: Floats, price: float, shape: Shape, out: Floats) -> None:
        use_widest_vectors()
        for i in range(len(multipliers)):
            cost = price * weight[i]
            # The quotient is rounded, which must not push a multiplier on its bound past it.
            out[i] = cost * conjugate(multipliers[i] / cost * (1 - 2 * EPSILON), target[i], shape)

    return _named_for(conjugate, loop)


_DERIVATIVES = [ordered_inlined(module.derivatives) for module in _FAMILIES]
_of_row = _chosen(_DERIVATIVES)
_of_block = _chosen([_derivatives_of_block(each) for each in _DERIVATIVES])
_conjugates = _chosen([_conjugates_of_block(ordered_inlined(module.conjugate)) for module in _FAMILIES])


@pasted
def row_derivatives(loss: Packed, score: float, target: float) -> tuple[float, float, float]:
    """The loss, the multiplier and the curvature of a row, before its weight and the price."""
    return _of_row(loss[0], (score, target, loss[2]))


@pasted
def differentiate(loss: Packed, scores: Floats, target: Floats, weight: Floats, out: Floats) -> None:
    """Fill the first three lines of `out` with the rows' losses, multipliers and curvatures."""
    _of_block(loss[0], (scores, target, weight, loss[1], loss[2], out))


@pasted
def conjugates(loss: Packed, multipliers: Floats, target: Floats, weight: Floats, out: Floats) -> None:
    """Fill `out` with the rows' terms of the dual objective."""
    _conjugates(loss[0], (multipliers, target, weight, loss[1], loss[2], out))
