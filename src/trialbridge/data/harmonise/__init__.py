"""From tables as they were read to studies and a target, by the plan's keys."""
