"""Running graphs on NumPy."""
