"""Runs cases and reads their results from Python, through the `lockstep` program."""
