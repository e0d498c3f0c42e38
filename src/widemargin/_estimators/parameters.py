"""What each parameter may be. A name means the same in every estimator, so its rule stands once."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from widemargin._core.types import Floats
from widemargin._operators.kernels.functions import NAMES as KERNEL_NAMES
from widemargin._problems.losses import forms


class Allowed(NamedTuple):
    accepts: Callable[[Any], bool]
    wanted: str

    def __or__(self, other: "Allowed") -> "Allowed":
        wanted = " or ".join(filter(None, (self.wanted, other.wanted)))
        return Allowed(lambda value: self.accepts(value) or other.accepts(value), wanted)


def number(accepts: Callable[[Any], bool], wanted: str, kind: type = Real) -> Allowed:
    return Allowed(lambda value: isinstance(value, kind) and accepts(value), wanted)


def one_of(*options: str | None) -> Allowed:
    return Allowed(lambda value: isinstance(value, str | None) and value in options, " or ".join(map(repr, options)))


def loss_named(one_sided: bool) -> Allowed:
    return one_of(*(name for name, form in forms().items() if form.one_sided == one_sided and name != "logistic"))


def only(*options: Any, because: str) -> Allowed:
    """For an option of scikit-learn's whose other values give a model that we lack."""
    return Allowed(
        lambda value: any(value is option or value == option for option in options), f"{options[0]!r} ({because})"
    )


NONE = one_of(None)
# scikit-learn's default for a parameter that it is removing. Its `get_params` hands it on, but no message offers it.
DEPRECATED = Allowed(one_of("deprecated").accepts, "")
FLAG = Allowed(lambda value: isinstance(value, Integral | np.bool_) and value in (0, 1), "True or False")
FINITE = number(math.isfinite, "a finite number")
POSITIVE = number(lambda value: 0 < value < math.inf, "a positive number")
NOT_NEGATIVE = number(lambda value: 0 <= value < math.inf, "a number that is not negative")
FRACTION = number(lambda value: 0 <= value <= 1, "a number from 0 to 1")
INTEGER = number(lambda _: True, "an integer", Integral)
COUNT = number(lambda value: value > 0, "a positive integer", Integral)
NATURAL = number(lambda value: value >= 0, "an integer that is not negative", Integral)

RULES: dict[str, Allowed] = {
    "C": number(lambda value: value > 0, "a positive number, or np.inf"),
    "break_ties": FLAG,
    "cache_size": POSITIVE,
    "class_weight": Allowed(lambda value: isinstance(value, Mapping), "a dict") | one_of("balanced", None),
    "coef0": FINITE,
    "decision_function_shape": one_of("ovr", "ovo"),
    "degree": NATURAL,
    "dual": FLAG | one_of("auto"),
    "epsilon": NOT_NEGATIVE,
    "fit_intercept": FLAG,
    "gamma": NOT_NEGATIVE | one_of("scale", "auto"),
    "intercept_scaling": POSITIVE | NONE,
    "kernel": one_of(*KERNEL_NAMES) | Allowed(callable, "a function"),
    "max_iter": NATURAL | number(lambda value: value == -1, "-1", Integral) | NONE,
    "max_time": number(lambda value: value > 0, "a positive number of seconds") | NONE,
    "multi_class": one_of("ovr", "crammer_singer"),
    "n_components": COUNT | NONE,
    "n_jobs": number(lambda value: value != 0, "an integer other than 0", Integral) | NONE,
    "nu": number(lambda value: 0 < value <= 1, "a number above 0 and at most 1"),
    "probability": FLAG | DEPRECATED,
    "random_state": NATURAL | Allowed(lambda value: isinstance(value, np.random.RandomState), "a RandomState") | NONE,
    "reduction": one_of("sum", "mean"),
    "shrinking": FLAG,
    "tol": POSITIVE | NONE,
    "verbose": NATURAL | FLAG,
    "warm_start": FLAG,
}

FINITE_C: Mapping[str, Allowed] = {
    "C": Allowed(POSITIVE.accepts, "a positive number (np.inf is only for SVC and LinearSVC)")
}


def wants_probabilities(estimator: Any) -> bool:
    """scikit-learn's default for `probability` is "deprecated", which means no."""
    return getattr(estimator, "probability", False) not in (False, "deprecated")


def column_terms(estimator: Any) -> dict[str, Floats]:
    """`penalty_factor` and `bounds`, as a `Penalty` takes them. Those that change nothing are left out."""
    factor, bounds, terms = estimator.penalty_factor, estimator.bounds, dict[str, Floats]()
    names = list(getattr(estimator, "feature_names_in_", ()))
    for given in (factor, *(bounds if isinstance(bounds, tuple | list) else ())):
        labels = list(given.keys()) if hasattr(given, "iloc") else []
        if names and labels != names and any(isinstance(label, str) for label in labels):
            raise ValueError(
                "penalty_factor and bounds go by position, so order a Series as X's columns: s[X.columns]."
            )
    if factor is not None:
        terms["factor"] = factor = _numbers("penalty_factor", factor, math.nan)
        if not ((factor >= 0) & (factor < math.inf)).all():
            raise ValueError("penalty_factor must hold finite numbers that are not negative.")
    if bounds is not None:
        if isinstance(bounds, str | Mapping) or not hasattr(bounds, "__len__") or len(bounds) != 2:
            raise ValueError("bounds must be a pair (lower, upper), each a number or one for each column.")
        lower, upper = _numbers("bounds", bounds[0], -math.inf), _numbers("bounds", bounds[1], math.inf)
        if lower.ndim and upper.ndim and len(lower) != len(upper):
            raise ValueError(f"bounds has {len(lower)} lower bounds, but {len(upper)} upper ones.")
        if not (is_open := (lower <= upper) & (lower < math.inf) & (upper > -math.inf)).all():
            raise ValueError(f"bounds are crossed, or NaN, for column {is_open.argmin()}: no weight lies between them.")
        terms |= {"lower": lower, "upper": upper}
    idle = {"factor": 1, "lower": -math.inf, "upper": math.inf}
    return {name: values for name, values in terms.items() if values.ndim or values != idle[name]}


def _numbers(name: str, given: Any, for_none: float) -> Floats:
    with suppress(TypeError, ValueError):
        values = np.array(given, dtype=object)
        if values.ndim <= 1:
            filled = [for_none if each is None else each for each in values.flat]
            return np.array(filled, dtype=np.float64).reshape(values.shape)
    raise ValueError(f"{name} must hold numbers, one for each column. Got {given!r}.")


def check_parameters(estimator: Any, own_rules: Mapping[str, Allowed]) -> None:
    for name, rule in {**RULES, **own_rules}.items():
        if name in vars(estimator) and not rule.accepts(value := getattr(estimator, name)):
            raise ValueError(
                f"The {name!r} parameter of {type(estimator).__name__} must be {rule.wanted}. Got {value!r}."
            )
