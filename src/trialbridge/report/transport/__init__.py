"""The report of `transport`."""
