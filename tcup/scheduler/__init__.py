"""Decides which stages run when, and what follows when they end. Nothing here needs Ray."""
