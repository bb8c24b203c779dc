"""Evidence as tables and figures."""
