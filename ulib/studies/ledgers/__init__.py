"""Each chapter's bookkeeping: what it will cost, the claims that it judges, and its table of results.

The experiments stay in the notebooks, which call these with their results.
"""
