"""The study that sets all rules side by side at equal training time."""
