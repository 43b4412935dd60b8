"""The built-in methods, installed as `tcup_trainables`."""
