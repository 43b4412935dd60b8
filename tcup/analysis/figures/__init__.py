"""Whatever draws."""
