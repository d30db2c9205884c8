"""The Python worker: one process next to each rank, which runs the user's model and sends it the tensors.

The worker compares nothing. The other end of its sockets is in runner/engine/pyworker/.
"""
