"""TensorFlow's graph layer, without TensorFlow: open a model, check it, edit it and write it back.

The names in `__init__.pyi` are imported on first use, so that a quick look at a model does not pay for them all.
"""

import lazy_loader

# These two tell the rule tables where the built-in rules are, and load none.
import graphdef.formats.registry
import graphdef.ops
from graphdef.ir.graph import Graph
from graphdef.version import __version__ as __version__

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
del graphdef


def _picture(graph: Graph) -> str | None:
    from graphdef.reports.draw.picture import notebook_svg

    return notebook_svg(graph)


Graph._repr_svg_ = _picture  # what a notebook shows
