"""Which trial comes next, and which ones stop early."""
