"""Non-negative matrix factorisation.

With one factor fixed, each row of the other is a small problem of its own. Throughout, that fixed
factor is the ``basis`` (d, k), the free one holds the ``codes`` (n, k), and the ``means`` are
codes @ basis.T. The two factors swap roles on the transposed data.
"""
