"""Running two models on the same inputs, to see whether they agree."""
