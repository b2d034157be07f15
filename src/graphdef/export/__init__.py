"""Writing for another runtime: prepare, legalise, emit, load there, compare, move into place."""
