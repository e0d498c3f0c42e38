"""Pictures of fitted models. Each function draws on `ax`, or on a new figure, and returns the axes."""

from widemargin.plot._boundary import boundary
from widemargin.plot._diagnostics import coefficients, forest, margins, path, search_map
from widemargin.plot._planes import compare, hulls, perceptron_steps

__all__ = [
    "boundary",
    "coefficients",
    "compare",
    "forest",
    "hulls",
    "margins",
    "path",
    "perceptron_steps",
    "search_map",
]
