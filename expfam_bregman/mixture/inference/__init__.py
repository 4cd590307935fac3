"""Standard errors and intervals for a fitted mixture."""
