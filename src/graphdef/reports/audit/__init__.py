"""What a model could do if TensorFlow loaded it."""
