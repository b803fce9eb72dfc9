"""A finished model meets new rows: its validation there, and its recalibration."""
