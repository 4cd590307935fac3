import dask.array as da
import numpy as np
import pytest

from expfam_bregman.engine import checks


@pytest.mark.parametrize("value", [0, -1, 2.0, True, "3", None])
def test_counts(value):
    assert checks.check_count(np.int8(3), "k") == 3
    with pytest.raises(ValueError, match="k must be an integer of at least 1"):
        checks.check_count(value, "k")


@pytest.mark.parametrize("value", [-1e-300, np.nan, np.inf, True, "1", None])
def test_numbers(value):
    assert checks.check_number(np.float32(0), "tol") == 0
    with pytest.raises(ValueError, match=r"tol must be a number in \[0, ∞\)"):
        checks.check_number(value, "tol")


@pytest.mark.parametrize("value", ["c", ["a"], np.zeros(2), None])
def test_choices(value):
    checks.check_choice(np.int64(1), "basis", {"a", 1})
    with pytest.raises(ValueError, match="basis must be one of 'a', 1"):
        checks.check_choice(value, "basis", ("a", 1))


def test_weights():
    assert checks.check_weights(None, 2) is None
    assert checks.check_weights(3, 2).tolist() == [3.0, 3.0]
    assert checks.check_weights(np.arange(4.0)[::2], 2).flags.c_contiguous


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1], "entry 1 is -1"),
        ([np.nan, 1], "entry 0 is NaN"),
        ([1, np.inf], "entry 1 is inf"),
        ([0, 0], "zero for every row"),
        ([[1, 1]], r"shape \(2,\), got \(1, 2\)"),
    ],
)
def test_bad_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        checks.check_weights(weights, 2)


@pytest.mark.parametrize("make", [int, np.random.RandomState, np.random.default_rng])
def test_every_kind_of_seed_repeats_and_spawns(make):
    first, again, other = (checks.as_generator(make(s)).spawn(1)[0].random() for s in (1, 1, 2))
    assert first == again != other


def test_dask_input_is_refused():
    checks.refuse_lazy(np.ones(3), "NMF")
    with pytest.raises(ValueError, match="NMF cannot work on Dask input"):
        checks.refuse_lazy(da.ones(3), "NMF")
