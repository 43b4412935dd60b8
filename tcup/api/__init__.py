"""The functions behind the commands, one module for each group."""
