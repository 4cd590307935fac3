"""Matrix approximation under any separable divergence: NMF and co-clustering."""
