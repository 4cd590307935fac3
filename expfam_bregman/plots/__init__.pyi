from .heatmap import coclusters as coclusters
from .heatmap import components as components
