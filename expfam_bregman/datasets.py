"""A small public table, for the demo and the examples."""

import pandas as pd


def london_deaths() -> pd.DataFrame:
    """Death notices of women aged 80 and over in *The Times* of London, 1910 to 1912.

    Each row gives a number of ``notices`` and on how many ``days`` it occurred, so ``days`` is a
    sample weight. The table is from V. Hasselblad (1969), "Estimation of finite mixtures of
    distributions from the exponential family", Journal of the American Statistical Association
    64(328), 1459-1471.

    >>> int(london_deaths()["days"].sum())
    1096
    """
    return pd.DataFrame({"notices": range(10), "days": [162, 267, 271, 185, 111, 61, 27, 8, 3, 1]})
