"""Make a classifier's confidence trustworthy.

The public surface is the names in `__init__.pyi`, and the `__all__` of `calibayes.metrics`,
`calibayes.plots`, `calibayes.shift` and `calibayes.gvi`. Every other module is private. Names load
on first use, so that importing is instant.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
