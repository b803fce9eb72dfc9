"""Trials known only from print: from a table with a row an arm, to `PublishedStudy`."""
