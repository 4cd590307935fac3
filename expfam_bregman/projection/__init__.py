"""The nearest point, in a Bregman divergence, that meets linear and convex constraints."""
