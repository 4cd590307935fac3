"""Speech spectra under Itakura-Saito, where an additive model of cosines is an all-pole filter."""

from expfam_bregman.latent.speech.mixture import AllPoleMixture
from expfam_bregman.latent.speech.sources import Sources, split_spectrum
from expfam_bregman.latent.speech.spectra import power_spectra, read_wav

__all__ = ["AllPoleMixture", "Sources", "power_spectra", "read_wav", "split_spectrum"]
