"""A model: graphs with their signatures, weights and assets."""
