import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from expfam_bregman.convex.canonical import canonical
from expfam_bregman.engine.reader import Encoded, Reader


@pytest.mark.parametrize("dtype", [float, np.float32, np.int8, bool])
@pytest.mark.parametrize("rows", [slice(0, 40), slice(7, 12), slice(3, 4)])
def test_a_sparse_block_is_its_rows_in_the_memory_of_the_table(dtype, rows):
    dense = np.random.default_rng(0).poisson(1, (40, 6)).astype(dtype)
    X = sparse.csr_array(dense)
    found = Encoded(X, np.float64, {}, 0, 40).block(rows).X
    assert np.shares_memory(found.indices, X.indices)
    assert np.shares_memory(found.data, X.data) == (dtype is float)
    found.check_format(full_check=True)
    assert_array_equal(found.toarray(), dense[rows].astype(float), strict=True)


def test_repeated_entries_are_added_in_a_copy():
    X = sparse.csr_matrix(([1.0, 2.0, 4.0], [1, 0, 1], [0, 3]), shape=(1, 2))
    found = canonical(X)
    assert (found.data.tolist(), found.indices.tolist()) == ([2, 5], [0, 1])
    assert (X.data.tolist(), X.indices.tolist()) == ([1, 2, 4], [1, 0, 1])


@pytest.mark.parametrize("dtypes", [["f4"], ["f4", "i2", "?", "f8"], ["f8", "Float64"]])
def test_a_wide_frame_reads_as_its_columns_do(dtypes):
    cells = np.random.default_rng(0).integers(2, size=(30, 40))
    frame = pd.DataFrame(cells).astype({j: dtypes[j % len(dtypes)] for j in range(40)})
    frame["text"], names = "x", tuple(range(39, 2, -1))
    reader = Reader(names, (None,) * len(names), {}, keep_float32=True)
    found = reader.encode(frame, {}, 0).block(slice(4, 25)).X
    assert found.dtype == ("f4" if dtypes == ["f4"] else "f8")
    np.testing.assert_array_equal(found, cells[4:25, names])


def test_a_wide_frame_may_have_a_column_labelled_nan():
    frame = pd.DataFrame(np.eye(20), columns=[np.nan, *np.arange(19) + 0.5])
    reader = Reader(tuple(frame.columns.tolist()), (None,) * 20, {})
    np.testing.assert_array_equal(reader.encode(frame, {}, 0).block(slice(0, 20)).X, np.eye(20))
