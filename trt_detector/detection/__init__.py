"""Frame in, boxes out."""
