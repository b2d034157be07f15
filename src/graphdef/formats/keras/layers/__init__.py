"""What each of Keras's layers computes in inference, by family."""
