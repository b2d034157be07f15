"""Rewriting graphs in place."""
