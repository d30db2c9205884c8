"""Taps the modules of a program that lockstep did not write: a case's `command`, or a recorded engine."""
