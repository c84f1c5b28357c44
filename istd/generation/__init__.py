"""From data set folders to shards: align, fuse, write."""
