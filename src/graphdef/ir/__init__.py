"""The graph in memory. The modules of this package share the underscored attributes of its classes."""
