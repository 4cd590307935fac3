"""The model file: a version, a checksum and one encoded model."""

import hashlib
import json
import os
import uuid
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

import expfam_bregman as eb
from expfam_bregman.files import atomic_write
from expfam_bregman.storage.codec import decode, encode_object
from expfam_bregman.threads import ordered_map

_FORMAT = "expfam-bregman model"
_VERSION = 1
_OPENING, _CLOSING = b', "model": ', b"}\n"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator, a family or a divergence to a JSON file, atomically.

    The loaded model predicts bit for bit as this one does. A model that holds code, such as your
    own class or function, is refused with a ``ValueError``, and nothing is written.

    >>> import tempfile, expfam_bregman as eb
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     eb.save(eb.divergence("beta", beta=0.5), f"{folder}/model.json")
    ...     eb.load(f"{folder}/model.json")
    Divergence(generator=Power(beta=0.5))
    """
    if isinstance(model, str | os.PathLike):
        raise ValueError("The model comes first and the path second: save(model, path).")
    node = encode_object(model, type(model).__name__)
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    body = _canonical(node)
    head = {
        "format": _FORMAT,
        "format_version": _VERSION,
        "package_version": eb.__version__,
        "sha256": _checksum(*body),
    }
    with atomic_write(path) as stream:
        stream.writelines([json.dumps(head)[:-1].encode(), _OPENING, *body, _CLOSING])


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that ``save`` wrote. No code in the file is run, and no pickle is involved.

    A file that is damaged, of another kind or of a newer format gets a ``ValueError``.
    """
    text = Path(path).read_bytes()
    body = memoryview(text)[text.find(_OPENING) + len(_OPENING) : -len(_CLOSING)]
    try:
        checksum, document = ordered_map(
            call, [partial(_checksum, body), partial(json.loads, text)]
        )
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged or is not a saved model: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError(f"{path} is not a model saved by expfam_bregman.")
    version, writer = document.get("format_version"), document.get("package_version")
    if isinstance(version, int) and version > _VERSION:
        raise ValueError(
            f"{path} has the newer format {version}, from expfam-bregman {writer}, and version "
            f"{eb.__version__} reads format {_VERSION}. Upgrade the package."
        )
    if version != _VERSION or not _is_intact(document, checksum):
        raise ValueError(f"{path} is damaged: it has changed since it was saved.")
    try:
        return decode(document["model"])
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise ValueError(f"{path}, saved by version {writer}, cannot be loaded: {error}.") from None


def _canonical(node: Any) -> list[bytes]:
    """The text in pieces. Packed arrays go in as they are, since they hold nothing to escape."""
    mark, packed = uuid.uuid4().hex, []

    def set_aside(text: bytes) -> str:
        packed.append(text)
        return mark

    around = json.dumps(node, sort_keys=True, default=set_aside).encode().split(mark.encode())
    return [piece for pair in zip(around, [*packed, b""], strict=True) for piece in pair]


def _checksum(*pieces: bytes | memoryview) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _is_intact(document: dict[str, Any], as_found: str) -> bool:
    """The checksum is of the canonical text, which has to be written anew if the layout changed."""
    expected = document.get("sha256")
    return expected == as_found or expected == _checksum(*_canonical(document.get("model")))
