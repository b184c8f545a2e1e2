"""Finds out why no detections come."""
