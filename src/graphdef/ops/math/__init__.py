"""Arithmetic, logic, matrices and reductions."""
