"""Making up people who fit a dataset, as canaries or as decoys.

`generator` draws them from the values of a `codebook`, and gives them the data's own `form`.
"""
