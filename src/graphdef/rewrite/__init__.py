"""Rewriting graphs in place. A rule is one pattern and one short function; `apply_rules` does the rest.

@rule(op("Neg", op("Neg", "x")))
def double_negation(patch, x):
    return x
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
