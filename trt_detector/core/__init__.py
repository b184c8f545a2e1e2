"""Data types, geometry, errors, options, files and the cache. Every other layer may use them."""
