"""The check of a deployed model, by canaries: made-up people who are planted in its training data.

`planted` has `ulib.plant`, which reads the real `examples`, and whose result goes to `storage`.
`verification` has `ulib.verify`. It goes from the list of `deletions` and a `reading` of the model to
`shifts`, `rules` and a `report`.
"""
