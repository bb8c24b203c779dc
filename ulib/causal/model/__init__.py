"""The table as numbers, and the causal model that says what a row would have been."""
