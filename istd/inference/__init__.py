"""From a model file and a frame to a mask and targets."""
