"""Everything that queries the model. It ends in a plain `FuzzResult`."""
