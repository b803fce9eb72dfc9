"""Times to an event: follow-up on a grid, hazard models, and Kaplan-Meier and Cox."""
