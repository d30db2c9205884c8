"""What an engineer would write without lockstep."""
