"""Planning and running stages. Nothing here needs Ray."""
