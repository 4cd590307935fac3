import hashlib
import json
import pickle

import numpy as np
import pytest
from sklearn.cluster import KMeans

import expfam_bregman as eb


@pytest.fixture
def path(tmp_path):
    eb.save(eb.divergence("mahalanobis", matrix=[[2, 0.125], [0.125, 1]]), tmp_path / "model.json")
    return tmp_path / "model.json"


def test_indentation_and_line_ends_may_change(path):
    text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert eb.load(path)([1, 2], [0, 0]) == 6.5


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-20], "damaged"),
        (lambda data: b"", "damaged"),
        (lambda data: data.replace(b"0.125", b"0.126"), "changed since it was saved"),
        (lambda data: data.replace(b'"model":', b'"modle":'), "changed since it was saved"),
        (lambda data: data.replace(b'version": 1', b'version": 2'), "newer format 2.*Upgrade"),
        (lambda data: data.replace(b'version": 1', b'version": null'), "damaged"),
        (lambda data: b"[1, 2]", "not a model saved by"),
        (lambda data: b"[" * 100_000, "not a saved model"),
        (lambda data: pickle.dumps(np.zeros(2)), "not a saved model"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"model\.json.*{message}"):
        eb.load(path)


def test_a_refused_model_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(ValueError, match="Cannot save KMeans"):
        eb.save(KMeans(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_swapped_arguments_are_explained():
    with pytest.raises(ValueError, match=r"save\(model, path\)"):
        eb.save("model.json", eb.divergence("kl"))


def test_the_checksum_is_the_documented_one(path):
    document = json.loads(path.read_text())
    text = json.dumps(document["model"], sort_keys=True)
    assert document["sha256"] == hashlib.sha256(text.encode()).hexdigest()
