"""Changing the shapes of a model's inputs.

Tracing bakes sizes into constants, so no pattern can be trusted to find them all. An edit is made only when it has been
shown to be right: a batch size by runs, and any other size by `baked_sizes`.
"""
