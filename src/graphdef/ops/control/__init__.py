"""Calls, branches and loops, and the lists that they carry."""
