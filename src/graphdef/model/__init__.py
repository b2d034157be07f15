"""A model: graphs with their signatures, weights and assets, and the files that hold them."""
