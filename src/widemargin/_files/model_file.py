"""The model file: a JSON header, raw arrays and a checksum. docs/files.md describes the format."""

import hashlib
import json
import struct
from pathlib import Path
from typing import Any

from widemargin._core.docstrings import documented
from widemargin._core.streams import PathLike, replacing
from widemargin._core.version import __version__
from widemargin._files.model_check import check_model, check_notes
from widemargin._files.model_codec import Decoder, Encoder
from widemargin._files.model_version_1 import read_version_1

MAGIC = b"widemargin model\n"
VERSION = 2
# After the magic: the format's version, the header's length and the arrays' length.
_PREAMBLE = struct.Struct("<IQQ")
_MAX_HEADER = 2**28
_CHECKSUM_LENGTH = 32


@documented
def save(model: Any, path: PathLike) -> None:
    """Write a fitted model to a file that `load` reads, in this and any later version.

    Unlike a pickle, the file holds only data. A model with a part that is code, such as a callable kernel, is refused.
    So is one that `load` would not open, which is tried first.

    Parameters
    ----------
    model : estimator
        A fitted estimator of widemargin's, a `PathSearchCV`, or a `Pipeline` that ends in one. Its other steps may
        be scikit-learn's scalers, `SimpleImputer`, text vectorizers, `OneHotEncoder`, `OrdinalEncoder`,
        `ColumnTransformer`, `FeatureUnion`, `PCA`, `TruncatedSVD`, `PolynomialFeatures`, `SplineTransformer`,
        `KBinsDiscretizer` and feature selectors. Any of this may lie inside `CalibratedClassifierCV`, a threshold
        classifier, `OneVsRestClassifier`, `MultiOutputRegressor`, `TransformedTargetRegressor` or `GridSearchCV`.
    path : str or path-like
        The file to write. An existing one is replaced only once the new one is complete.

    Examples
    --------
    >>> from widemargin import LinearSVC, load, save
    >>> save(LinearSVC(C=2).fit([[0], [1], [3], [4]], [0, 0, 1, 1]), "model.wm")
    >>> load("model.wm")
    LinearSVC(C=2)
    """
    write_model(model, {}, path)


@documented
def load(path: PathLike) -> Any:
    """Read a model that `save` or the command `widemargin fit` wrote. No code from the file is run.

    Returns
    -------
    estimator
        The fitted model. One that the command made from a table is a pipeline, which takes a data frame with the same
        columns.

    Raises
    ------
    ValueError
        If the file is damaged, is no model file, or needs a newer widemargin.

    Examples
    --------
    >>> from widemargin import LinearSVC, load, save
    >>> save(LinearSVC().fit([[0], [1], [3], [4]], [0, 0, 1, 1]), "model.wm")
    >>> load("model.wm").predict([[3.5]])
    array([1])
    """
    return read_model(path)[0]


def write_model(model: Any, notes: dict[str, Any], path: PathLike) -> None:
    """`notes` tell the command how the training file was read."""
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(model)
    encoder = Encoder()
    content = {"writer": __version__, "estimator": encoder.encode(model), "notes": encoder.encode(notes)}
    header = json.dumps(content, allow_nan=False).encode()
    if len(header) > _MAX_HEADER:
        raise ValueError(f"This model's names and labels take more than the limit of {_MAX_HEADER >> 20} MB.")
    arrays = b"".join(encoder.buffers)
    _opened(VERSION, header, arrays, "This model could not be loaded again")
    checksum = hashlib.sha256()
    with replacing(path) as file:
        for part in (MAGIC, _PREAMBLE.pack(VERSION, len(header), encoder.length), header, arrays):
            checksum.update(part)
            file.write(part)
        file.write(checksum.digest())


def read_model(path: PathLike) -> tuple[Any, dict[str, Any]]:
    with Path(path).open("rb") as file:
        start = file.read(len(MAGIC) + _PREAMBLE.size)
        version, header_length, arrays_length = _checked_preamble(start, Path(path))
        header, arrays = file.read(header_length), file.read(arrays_length)
        checksum = hashlib.sha256(start + header)
        checksum.update(arrays)
        if checksum.digest() != file.read():
            raise ValueError(f"{path} is damaged or was altered: its checksum does not match.")
    return _opened(version, header, arrays, f"{path} does not hold a valid model")


def _opened(version: int, header: bytes, arrays: bytes, refusal: str) -> tuple[Any, dict[str, Any]]:
    """The model and the notes in a file's content. No file is written before its content has passed through here."""
    try:
        model, notes, used = (read_version_1 if version == 1 else _read_content)(json.loads(header), arrays)
        if used != len(arrays):
            raise ValueError(f"its arrays' shapes account for {used} of their {len(arrays)} bytes")
        check_model(model)
        check_notes(notes)
    except MemoryError:
        raise
    except Exception as error:  # NumPy and SciPy refuse nonsense with errors of many kinds.
        raise ValueError(f"{refusal}: {error}") from None
    return model, notes


def _read_content(header: Any, arrays: bytes) -> tuple[Any, Any, int]:
    """The model, the notes, and how many of the arrays' bytes they take."""
    decoder = Decoder(arrays)
    content = decoder.decode(header)
    return content["estimator"], content["notes"], decoder.position


def _checked_preamble(start: bytes, path: Path) -> tuple[int, int, int]:
    """Refuse a file from its first bytes and its size, before anything is allocated for it."""
    if not start or not MAGIC.startswith(start[: len(MAGIC)]):
        raise ValueError(f"{path} is not a widemargin model file.")
    if len(start) < len(MAGIC) + _PREAMBLE.size:
        raise ValueError(f"{path} is truncated: it ends after {len(start)} bytes.")
    version, header_length, arrays_length = _PREAMBLE.unpack(start[len(MAGIC) :])
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which needs a newer widemargin. This one reads {VERSION}."
        )
    if header_length > _MAX_HEADER:
        raise ValueError(f"{path} is oversized: its header claims more than the limit of {_MAX_HEADER >> 20} MB.")
    expected, actual = len(start) + header_length + arrays_length + _CHECKSUM_LENGTH, path.stat().st_size
    if actual != expected:
        fault = "truncated" if actual < expected else "oversized"
        raise ValueError(f"{path} is {fault}: it has {actual} bytes, and should have {expected}.")
    return version, header_length, arrays_length
