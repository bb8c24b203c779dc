"""Images and texts in place of a table's rows: holding them, editing them, and reading what they show."""
