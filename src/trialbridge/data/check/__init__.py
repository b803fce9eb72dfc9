"""Whether harmonised data can be true, and agree between studies."""
