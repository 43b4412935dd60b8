"""Reading, caching and generating corpora."""
