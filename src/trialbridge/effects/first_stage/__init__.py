"""From each trial's rows, and the target, to that trial's summary."""
