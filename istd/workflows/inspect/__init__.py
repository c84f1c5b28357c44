"""What data sets and a new sensor's frames are like, and what is wrong with them."""
