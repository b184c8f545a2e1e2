"""Boxes and flow in, tracks out."""
