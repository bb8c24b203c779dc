"""Canaries: made-up people who are planted in training data, so that their deletion can be checked.

`generator` makes them up, in the data's own `form`, from the values of a `codebook`. `statistics` compares
them with decoys, which are made up alike and never trained on. The audit of a method uses those four.

`planted` has `ulib.plant`, which reads the real `examples`, and whose result goes to `storage`.
`verification` has `ulib.verify`. It goes from the list of `deletions` and a `reading` of the model to
`shifts`, `rules` and a `report`.
"""
