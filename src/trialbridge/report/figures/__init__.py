"""What both jobs' figures share."""
