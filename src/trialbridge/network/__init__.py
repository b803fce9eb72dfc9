"""One regression across studies, with a baseline for each and random effects."""
