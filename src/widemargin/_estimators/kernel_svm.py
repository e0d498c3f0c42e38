"""What the machines with LIBSVM's parameters share: a choice of kernel, and their support vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from widemargin._estimators.support_vectors import BorrowedRows, kept_rows
from widemargin._estimators.svm import SupportVectorMachine
from widemargin._estimators.tasks import Task
from widemargin._estimators.training import TrainingSet
from widemargin._solvers.problem import Solution
from widemargin._types import Floats, Matrix


class KernelMachine(SupportVectorMachine):
    @property
    def support_vectors_(self) -> Matrix:
        """The rows that `support_` points to."""
        if isinstance(self._support_rows, BorrowedRows):
            self._support_rows: Any = self._support_rows.copy()
        if self._support_rows is None:
            raise AttributeError(
                "support_vectors_ was not copied, to save memory, and X has changed since the fit. Use support_."
            )
        return self._support_rows

    def _scores(self, X: Matrix) -> Floats:
        """One column for each task."""
        return self._linear_scores(self._checked(X))

    def _keep(self, data: TrainingSet, tasks: Sequence[Task], solutions: Sequence[Solution], tol: float) -> None:
        super()._keep(data, tasks, solutions, tol)
        self._support_rows = kept_rows(data.X, self.support_)
        self.shape_fit_ = data.X.shape
        self.fit_status_ = int(self.certificate_.status != "optimal")
        if hasattr(self, "classes_"):
            self.n_iter_ = np.array([solution.rounds for solution in solutions])
        else:
            self.n_support_ = np.array([len(self.support_)])
