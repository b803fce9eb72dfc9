"""From one trial's outcomes to its arms' means in the target."""
