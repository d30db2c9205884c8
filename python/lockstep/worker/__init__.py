"""The worker beside each rank: it loads a user's model, calls it and hands its tensors over.

It judges nothing. The other end of its sockets is runner/bridge/.
"""
