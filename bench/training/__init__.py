"""Training steps with planted gradient faults, for `./dev bench verdicts`."""
