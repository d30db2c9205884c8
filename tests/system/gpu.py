"""Helpers for tests that need a GPU."""

import pytest
import torch

NCCL_ON_ANY_GPU = {"LOCKSTEP_NCCL_ON_SHARED_GPU": "1", "NCCL_SOCKET_IFNAME": "lo"}

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
