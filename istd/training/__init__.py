"""From shards to a model file."""
