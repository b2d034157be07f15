"""The rules of ops: register them to infer, run, differentiate and export an op of your own.

A rule takes the op's inputs by position, with a list for each list argument, and by keyword the attributes that it
asks for. It may also ask for `ctx`. It returns one item for each of the op's outputs: in a tuple if there are several.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
