"""The report of `develop`, and its calculator."""
