"""A `FuzzResult` as a verdict, tables and figures. Nothing here queries the model."""
