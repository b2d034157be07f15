"""Passes: each changes a graph in place."""
