"""Attacks, each a function of arrays."""
