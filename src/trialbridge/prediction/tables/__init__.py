"""The tables that describe the fitted models."""
