"""Scores for detection, flow and tracks."""
