"""The network for outcomes whose baseline has a shape: over time, or over ordered levels."""
