"""What a model holds, and the arithmetic by which it predicts."""
