"""Plain data types and geometry; NumPy only."""
