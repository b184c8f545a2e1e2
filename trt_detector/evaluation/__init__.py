"""Score and benchmark."""
