"""One module for each group of rows. All are imported in every run, so they import TensorFlow inside functions."""
