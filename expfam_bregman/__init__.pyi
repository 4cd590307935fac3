from .convex.divergence import Divergence as Divergence
from .convex.interval import Interval as Interval
from .convex.legendre import Legendre as Legendre
from .convex.legendre import Separable as Separable
from .families.registry import divergence as divergence

__version__: str
