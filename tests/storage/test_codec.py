import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import expfam_bregman as eb
from expfam_bregman.convex import generators
from expfam_bregman.convex.legendre import NumericalConjugate, Scaled
from expfam_bregman.storage.codec import decode, encode


def round_trip(value):
    return decode(
        json.loads(json.dumps(encode(value, "value"), allow_nan=False, default=bytes.decode))
    )


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        2**70,
        -0.0,
        5e-324,
        float("inf"),
        float("nan"),
        "nan",
        "Zoë \ud83d",
        [1, (2.5, ["a"]), ()],
        {"type": "object", 1: {(2, 3): float("-inf")}},
        frozenset({3}),
        range(1, 7),
        slice(2, None),
        np.float32(0.1),
        np.float64("nan"),
        np.uint64(2**64 - 1),
        np.True_,
        np.str_("a"),
        Path("a/b"),
        eb.Interval(0, closed_low=True),
        eb.divergence("logdet"),
        Scaled(NumericalConjugate(generators.Power(0.5)), 2.0, 3.0),
    ],
    ids=ascii,
)
def test_values_keep_their_type_and_digits(value):
    copy = round_trip(value)
    assert type(copy) is type(value)
    assert repr(copy) == repr(value)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "c16", "i1", "u8", "i8"])
@pytest.mark.parametrize("order", "CF")
def test_arrays_keep_their_bits_and_layout(dtype, order):
    raw = np.random.default_rng(0).bytes(600 * np.dtype(dtype).itemsize)
    array = np.frombuffer(raw, dtype).reshape(20, 30).copy(order)
    if array.dtype.kind in "fc":
        array[np.isnan(array)] = np.nan
        array[0, :3] = np.inf, -np.inf, np.nan
    copy = round_trip(array)
    assert (copy.dtype, copy.strides) == (array.dtype, array.strides)
    assert copy.tobytes() == array.tobytes()
    assert copy.flags.writeable


@pytest.mark.parametrize(
    "array",
    [
        np.array(["a", None, 3, ("b", 1)], dtype=object),
        np.array([["nan", "é"]]),
        np.empty((0, 3)),
        np.array(2.5),
        np.array([True, False]),
        np.arange(12.0).reshape(3, 4)[::-1, ::2],
        np.arange(3, dtype=">f8"),
    ],
)
def test_unusual_arrays(array):
    copy = round_trip(array)
    assert (copy.shape, copy.dtype.kind) == (array.shape, array.dtype.kind)
    assert copy.tolist() == array.tolist()


def test_frames_and_sparse_matrices():
    frame = pd.DataFrame({"family": ["a", "b"], "k": [1, 2], "bic": [np.nan, 1.5]}, index=[4, 2])
    pd.testing.assert_frame_equal(round_trip(frame), frame)
    matrix = sparse.random_array((5, 7), density=0.3, rng=0)
    assert (round_trip(matrix) != matrix).nnz == 0


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_random_generators_go_on_where_they_were(make):
    rng = make(3)
    rng.normal()
    assert round_trip(rng).normal(size=3).tolist() == rng.normal(size=3).tolist()


@dataclass(frozen=True)
class Mine(generators.Entropy):
    pass


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"f": lambda x: x}, r"value\['f'\], which is a function"),
        ([eb.Divergence(Mine())], r"value\[0\]\.generator, which is a Mine"),
        (np.ma.masked_array([1.0]), "MaskedArray"),
        (np.zeros(1, "datetime64[D]"), "array of datetime64"),
    ],
)
def test_what_cannot_be_saved_is_named(value, message):
    with pytest.raises(ValueError, match=message):
        encode(value, "value")


@pytest.mark.parametrize(
    "name",
    [
        "fractions.Fraction",
        "save",
        "storage.document.Path",
        "convex.legendre.ABC",
        "convex.pairwise.Points",
        "convex.roots.solve_increasing",
        "cli.source.Source",
        "convex.absent.Thing",
    ],
)
def test_only_the_listed_classes_are_built(name):
    with pytest.raises(ValueError, match="is not a class that version"):
        decode({"type": "object", "class": name, "arguments": {}})


def test_a_sparse_matrix_with_indices_out_of_range_is_refused():
    node = encode(sparse.eye_array(2), "value")
    node["parts"][1]["values"][0] = 9
    with pytest.raises(ValueError, match="indices"):
        decode(node)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [("?", 0, 2), ("i8", 0, 1), ("i4", 0, 7), ("u1", 0, 256), ("i8", 0, 257), (">i2", -1, 3)],
)
def test_long_arrays_of_whole_numbers_are_packed(dtype, low, high):
    array = np.random.default_rng(0).integers(low, high, (1001, 5)).astype(dtype).T
    copy = round_trip(array)
    assert isinstance(encode(array, "value")["values"], dict)
    assert (copy.dtype.name, copy.strides) == (array.dtype.name, array.strides)
    assert copy.flags.writeable
    np.testing.assert_array_equal(copy, array)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16", "u8"])
def test_long_arrays_keep_their_bits(dtype):
    raw = np.random.default_rng(0).bytes(1500 * np.dtype(dtype).itemsize)
    assert round_trip(np.frombuffer(raw, dtype)).tobytes() == raw


def test_a_packed_array_must_fill_its_shape():
    node = encode(np.arange(2000) % 3, "value")
    with pytest.raises(ValueError, match="cannot reshape"):
        decode({**node, "shape": [10**12]})
