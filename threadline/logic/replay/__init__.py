"""Running a past session again in memory. Only the model's replies come from outside."""
