"""The networks. All share one interface, so every remedy works on each of them."""
