"""The `lines` step of `lockstep explain`: traces operators in the workers, and compares the traces."""
