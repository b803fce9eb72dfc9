"""The `network` method: one regression over all studies, averaged over the target."""
