"""Bayesian baselines for a fitted ``Mixture``. The names are listed in ``__init__.pyi``.

PyMC is imported only by what needs it: ``check_likelihood``, ``to_pymc`` and NUTS.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
