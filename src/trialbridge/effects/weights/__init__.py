"""Weights that make a trial resemble the target."""
