"""Holds one script, so that no module of this package is on that script's import path."""
