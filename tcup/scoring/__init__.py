"""The metrics of each corpus."""
