"""Likelihoods that are no quadratic, in which each arm has coefficients of its own."""
