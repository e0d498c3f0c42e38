"""What each shared parameter and attribute means, in numpydoc's form. `documented` copies these into docstrings."""

PARAMETERS = """
X : {array-like, sparse matrix} of shape (n_samples, n_features)
    The rows.
y : array-like of shape (n_samples,)
    Each row's class or, in regression, its target.
sample_weight : array-like of shape (n_samples,) or None
    A weight of k counts as k copies of a row, and 0 as no row. None gives every row the weight 1.

C : float
    The weight of the training loss against the penalty on w. A larger C fits the training rows more closely. It must
    be positive and finite.
reduction : {'sum', 'mean'}
    Whether C multiplies the sum of the rows' losses or their mean. With 'mean', C is divided by the total sample
    weight, so it keeps its meaning as the number of rows grows.
epsilon : float
    The half-width of the tube around the fitted function, in the units of y. Errors within it cost nothing.
fit_intercept : bool
    Whether to fit the intercept b. If False, b is 0.
intercept_scaling : float or None
    None leaves the intercept unpenalised. A number s gives LIBLINEAR's model, which treats the intercept as the weight
    of a constant column of value s, and so adds `(b / s)^2 / 2` to the objective. scikit-learn's default is 1.
class_weight : dict, 'balanced' or None
    A factor on the weight of each class's rows, as `{label: factor}`. 'balanced' gives all classes the same total
    weight. None leaves the weights as they are. With a matrix of labels, it applies to each one's classes 0 and 1.

kernel : {'linear', 'poly', 'rbf', 'sigmoid', 'laplacian', 'tanimoto', 'precomputed'} or callable
    The similarity of two rows x and z, which takes the place of their inner product:

    - 'linear': `x.z`
    - 'poly': `(gamma x.z + coef0)^degree`
    - 'rbf': `exp(-gamma sum((x - z)^2))`
    - 'sigmoid': `tanh(gamma x.z + coef0)`
    - 'laplacian': `exp(-gamma sum(|x - z|))`
    - 'tanimoto': `sum(min(x, z)) / sum(max(x, z))`, for bits or counts
    - 'precomputed': X holds each row's kernel values with all training rows. A training matrix that is only nearly
      symmetric is averaged with its transpose.

    A callable takes two blocks of rows, and returns the matrix of their kernel values. The rows come as you gave them,
    whether frames, integers, 3-D arrays, NaN or strings, except that a list becomes an array. It is called from one
    thread at a time, except on Dask.
degree : int
    The degree of the 'poly' kernel.
gamma : {'scale', 'auto'} or float
    The scale of the 'rbf', 'laplacian', 'poly' and 'sigmoid' kernels. A larger gamma lets the model bend more sharply.
    'scale' is `1 / (n_features * X.var())`, and 'auto' is `1 / n_features`.
coef0 : float
    The constant term of the 'poly' and 'sigmoid' kernels.
cache_size : float
    The most memory for kernel values, in MB, over all threads. Copies of the rows themselves come on top.
n_components : int or None
    If set, use Nystroem's approximation of the kernel: pick this many training rows at random, at most 2,000, and fit a
    linear model to each row's kernel values with these landmarks. That scales to millions of rows. A linear or
    precomputed kernel stays exact.

probability : bool
    Whether to provide `predict_proba`. The scores are calibrated on three held-out folds, with no randomness, at the
    cost of up to three more rough fits. The probabilities are true rates whatever `class_weight` is. `predict` still
    follows the scores, so the two may differ.
decision_function_shape : {'ovr', 'ovo'}
    With more than two classes, whether `decision_function` has a column for each class or for each pair of classes.

tol : float or None
    The fit stops when the relative duality gap is this small, which proves that no model has an objective lower by more
    than this fraction. None means 1e-6 for a linear model, and 1e-4 with any other kernel.
max_iter : int or None
    The most rounds that the solver may take. A round is a stretch of work that ends by measuring the duality gap. -1 or
    None sets no limit. A fit that reaches the limit warns, and keeps the best model found.
max_time : float or None
    Seconds after which the fit stops, warns, and keeps the best model found. The time to compile on first use counts.
warm_start : bool
    Whether to start from the last fit, which saves time after a small change of C or of the data. It has no effect on
    Dask or with an approximate kernel.
n_jobs : int or None
    The number of threads. -1 is all cores, -2 all but one, and so on. None is all cores, or a worker process's share of
    them, within any limit set by `threadpoolctl.threadpool_limits`.
verbose : int or bool
    Whether to show progress on standard error.

random_state : int, RandomState or None
    Ignored, since the fit is deterministic. Accepted for compatibility with scikit-learn.
shrinking, dual : bool
    Ignored, since the solver is chosen from the data. Accepted for compatibility with scikit-learn.
break_ties : bool
    Ignored: a tie in votes is always broken by the scores, so that `predict` agrees with `decision_function`.

cv : int, splitter, iterable of (train, test) indices, or None
    The folds, as in scikit-learn. None is five folds, which for a classifier keep the classes' proportions.
penalty_factor : array-like of shape (n_features,) or None
    A number of at least 0 for each column, which multiplies its whole penalty, L1 and L2. It is not rescaled. A column
    with 0 is unpenalised, and so is always kept.
bounds : pair or None
    `(lower, upper)` for the weights: each a number, or one for each column. `(0, np.inf)` lets none be negative. They
    hold for every class and label. The intercept stays free.
groups : array-like of shape (n_samples,) or None
    Each row's group, for a splitter such as `GroupKFold`.
scoring : str, callable or None
    The metric, as in scikit-learn. Higher is better. None uses the estimator's `score`.
params : dict or None
    Passed to the estimator's `fit`. A value with an entry for each row is split along with X.
pre_dispatch : int or str
    How many of the fits that go through joblib may be queued at once.
error_score : float or 'raise'
    The score of a fit that fails, with a warning. 'raise' lets the error through.

path : str or path-like
    The file.
ax : matplotlib.axes.Axes or None
    The axes to draw on. None makes a new figure.
feature_names : sequence of str or None
    The columns' names. None takes those of a data frame, or else numbers the columns.
class_names : sequence of str or None
    The names to show for the classes, in the order of `classes_`. None shows the labels themselves.
"""

ATTRIBUTES = """
classes_ : ndarray of shape (n_classes,)
    The class labels, sorted. A class whose rows all have weight 0 is left out. After a fit to a 0/1 matrix, the numbers
    of its columns.
class_weight_ : ndarray of shape (n_classes,)
    The factor that `class_weight` gave each class.
coef_ : ndarray of shape (n_hyperplanes, n_features)
    The weights w of each hyperplane. Two classes, or a regression, have one hyperplane. A model with a kernel other
    than 'linear' has no `coef_`.
intercept_ : ndarray of shape (n_hyperplanes,)
    The intercept b of each hyperplane.
hyperplane_ : Hyperplane
    The decision boundary, with `classes_[1]` on its positive side. Only for a linear model of two classes.
margin_ : float
    `1 / ||w||`: the distance from the boundary to where the score is 1 or -1. Only for two classes.

support_ : ndarray of shape (n_support,)
    The positions in X of the support vectors: the training rows that the model depends on.
support_vectors_ : {ndarray, sparse matrix} of shape (n_support, n_features)
    Those rows themselves. With the linear kernel, a large copy is put off until first use, and the model refers to X
    until then. Not available after a fit on Dask.
n_support_ : ndarray of shape (n_classes,) or (1,)
    The number of support vectors: for a classifier, in each class.
dual_coef_ : ndarray of shape (n_hyperplanes, n_support)
    Each support vector's multiplier: w is the sum of the support vectors, each times its multiplier.
components_ : ndarray of shape (n_components, n_features)
    The landmark rows, which take the place of support vectors. Only with `n_components`.
component_coef_ : ndarray of shape (n_hyperplanes, n_components)
    The coefficients of a row's kernel values with the landmarks. Only with `n_components`.

certificate_ : Certificate
    The proof of how close the fit is to the optimum. Its `gap` is the largest fraction of the objective that a better
    model could save, and its `status` is 'optimal' if that is within `tol`. It is the worst of `certificates_`.
certificates_ : list of Certificate
    One for each problem that the fit solved, such as each class, each label or each pair of classes.
n_iter_ : int
    The number of rounds that the solver took: with several problems, the largest.
fit_status_ : int
    0 if the fit is certified optimal, and otherwise 1.

shape_fit_ : tuple of int
    The shape of the training X.
n_features_in_ : int
    The number of columns seen in `fit`.
feature_names_in_ : ndarray of shape (n_features_in_,)
    The columns' names. Only if X was a data frame whose names are all strings.
"""
