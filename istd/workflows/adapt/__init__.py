"""From a new sensor's frames without targets to a detector for it."""
