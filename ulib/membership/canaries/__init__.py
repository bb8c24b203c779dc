"""Canaries: made-up people who are planted in training data, so that their deletion can be checked.

`generator` makes them up, in the data's own `form`, from the values of a `codebook`. `statistics` compares
them with decoys, which are made up alike and never trained on.
"""
