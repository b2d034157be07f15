"""Ops that move the elements of dense, sparse and ragged tensors."""
