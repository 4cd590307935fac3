"""Figures of fitted models, drawn with matplotlib."""

lazy from expfam_bregman.plots.curves import selection
lazy from expfam_bregman.plots.estimates import profiles
lazy from expfam_bregman.plots.fitted import mixture, rootogram
lazy from expfam_bregman.plots.heatmap import coclusters, components
lazy from expfam_bregman.plots.plane import cells
lazy from expfam_bregman.plots.posterior import posterior_intervals, posterior_predictive
lazy from expfam_bregman.plots.shape import divergence

__all__ = [
    "cells",
    "coclusters",
    "components",
    "divergence",
    "mixture",
    "posterior_intervals",
    "posterior_predictive",
    "profiles",
    "rootogram",
    "selection",
]
