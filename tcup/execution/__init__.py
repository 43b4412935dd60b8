"""Runs one stage, or a pack of them, on a worker. Nothing here needs Ray."""
