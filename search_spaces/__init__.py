"""The built-in search spaces, installed as `tcup_search_spaces`."""
