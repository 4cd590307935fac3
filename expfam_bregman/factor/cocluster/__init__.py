"""Co-clustering by the principle of minimum Bregman information.

The approximation preserves chosen means of the data, and is additive in the natural coordinate
θ = φ′(mean). For row i in cluster R and column j in cluster C,

    θ = blocks[R, C] + rows[i, C] + columns[j, R],

where the basis says which terms there are. Everything is written for the rows, and serves the
columns through ``.T``. There are n rows in k clusters, and d columns in l clusters.
"""
