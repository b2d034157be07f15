"""Strings, and what is parsed from them."""
