"""The methods section of a transport report. Start at `paragraphs.py`."""
