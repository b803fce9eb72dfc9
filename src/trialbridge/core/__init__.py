"""Errors, notes, results, seeds, the parallel map, stored JSON and output folders."""
