"""The ``demo`` command."""

import expfam_bregman as eb
from expfam_bregman.cli import mixtures, output
from expfam_bregman.cli.compare import print_comparison
from expfam_bregman.cli.divergence import derivation, print_derivation
from expfam_bregman.cli.options import Seed
lazy from expfam_bregman.datasets import london_deaths

_AGREEMENT = 1e-9


def demo(seed: Seed = 0) -> None:
    """Run the main job on a small table: noise model, divergence, mixture and posterior."""
    deaths = london_deaths()
    output.heading("The data")
    output.say("Death notices of women aged 80 and over in The Times of London, 1910 to 1912.")
    output.say(deaths.T.to_string(header=False))

    output.heading("\nThe noise model gives the divergence")
    family = eb.Poisson()
    print_derivation(derivation(family, family.divergence))

    output.heading("\nA mixture of two Poissons")
    arguments = {"X": deaths, "sample_weight": "days"}
    single, model = (eb.Mixture(k, family, random_state=seed).fit(**arguments) for k in (1, 2))
    mixtures.print_mixture(model, arguments)
    gain = single.bic(**arguments) - model.bic(**arguments)
    output.say(f"\nBIC is {gain:.1f} lower than for a single Poisson.")

    output.heading("\nThe same mixture, built from PyMC's own distributions")
    gap = eb.bayes.check_likelihood(model, **arguments)
    output.say(f"The largest gap between PyMC's log-density and ours is {gap:.1e}.")
    if not gap < _AGREEMENT:
        raise ValueError(f"PyMC and this package should agree to {_AGREEMENT:g}, and do not.")

    output.heading("\nThe Bayesian baseline")
    posterior = eb.bayes.sample(model, **arguments, random_state=seed, verbose=False)
    output.say(f"{posterior.attrs['priors']}\n\nEM and the posterior, with 95% intervals:")
    output.print_table(eb.bayes.side_by_side(model, posterior).round(2).drop(columns="note"))
    output.say()
    models = {"one Poisson": single, "two Poissons": model}
    known = {"two Poissons": posterior}
    print_comparison(
        eb.bayes.compare(models, **arguments, posteriors=known, random_state=seed, verbose=False)
    )
