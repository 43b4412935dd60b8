"""The MLflow mirror of a sweep, and registered models."""
