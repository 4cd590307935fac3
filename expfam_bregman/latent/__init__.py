"""Latent-variable models under any separable divergence: AM-IS, quadrature and its applications."""
