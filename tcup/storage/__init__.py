"""A sweep's folder: where it is stored, what it holds, and who may write to it."""
