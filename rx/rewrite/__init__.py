"""Changes to one function that patterns, passes and importers share."""
