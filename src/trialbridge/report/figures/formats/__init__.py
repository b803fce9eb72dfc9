"""What a sheet becomes: SVG for the page, pixels for Word, and a matplotlib figure for users."""
