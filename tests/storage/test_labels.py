"""Labels that stay packed until they are used."""

import copy
import hashlib
import json
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import expfam_bregman as eb

X = np.random.default_rng(0).normal(np.arange(1500) % 3 * 9)[:, None]


@pytest.fixture(params=[eb.BregmanKMeans, eb.Mixture])
def saved(request, tmp_path):
    model = request.param(3, random_state=0).fit(X)
    eb.save(model, path := tmp_path / "model.json")
    return model, path


def test_they_survive_copying_and_saving_before_their_first_use(saved, tmp_path):
    model, path = saved
    eb.save(eb.load(path), again := tmp_path / "again.json")
    assert again.read_bytes() == path.read_bytes()
    loaded = eb.load(path)
    path.unlink()
    for other in pickle.loads(pickle.dumps(loaded)), copy.deepcopy(loaded), loaded:
        assert_array_equal(other.labels_, model.labels_, strict=True)
        assert other.labels_ is other.labels_


def test_a_new_fit_replaces_them(saved):
    assert eb.load(saved[1]).fit(X[:30]).labels_.shape == (30,)


def test_damage_to_them_is_refused_at_load(saved):
    text = bytearray(saved[1].read_bytes())
    at = text.index(b'"bits": ["') + 20
    text[at] = ord("A" if text[at] != ord("A") else "B")
    saved[1].write_bytes(text)
    with pytest.raises(ValueError, match="damaged"):
        eb.load(saved[1])


def test_the_checksum_is_of_the_documented_text(saved):
    document = json.loads(saved[1].read_bytes())
    text = json.dumps(document["model"], sort_keys=True).encode()
    assert hashlib.sha256(text).hexdigest() == document["sha256"]
