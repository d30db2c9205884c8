"""The Python side of lockstep. Importing this package does not import torch."""
