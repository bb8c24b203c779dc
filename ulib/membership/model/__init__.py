"""The audit of one model: `reading` gives `Answers`, `attacks` ranks them, `rules` judges, `report` tells."""
