"""The default model of `develop`."""
