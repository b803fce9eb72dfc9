"""Studies and targets in aggregates that may leave a site, and the tables of those."""
