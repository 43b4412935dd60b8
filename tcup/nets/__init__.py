"""Torch building blocks that the methods share."""
