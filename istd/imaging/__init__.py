"""The mathematics on frames: arrays in, arrays out."""
