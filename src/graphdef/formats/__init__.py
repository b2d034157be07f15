"""File formats, each in a folder with all that is its own. `registry` lists them."""
