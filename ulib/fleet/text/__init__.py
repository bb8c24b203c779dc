"""Texts put to a language model: as tokens, in training, and for its scores."""
