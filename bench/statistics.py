"""Times the comparison metrics for one tap of 64M elements, on one thread."""

from functools import partial

import torch

from .timing import Peer, compare_speed, native_timer, parse_rounds, time_call

ELEMENTS = 64 << 20


def main(argv: list[str]) -> int:
    rounds = parse_rounds(argv, __doc__, 5)
    torch.set_num_threads(1)
    for name in ("float32", "bfloat16"):
        reference = torch.rand(ELEMENTS // 4096, 4096).to(getattr(torch, name))
        # Within tolerance, so that assert_close spends no time on an error message.
        variant = reference * (1 + torch.finfo(reference.dtype).eps)
        assert_close = partial(time_call, partial(torch.testing.assert_close, variant, reference))
        with native_timer("statistics", name, ELEMENTS) as timed:
            for rule, tensors in (("allclose", "two"), ("calibrated", "three")):
                peers = [
                    Peer("assert_close", assert_close, 30),
                    Peer("reading them", timed(f"read {rule}"), 0.8),
                ]
                compare_speed(f"statistics of {tensors} tensors ({rule}), {name}", timed(rule), peers, rounds)
    return 0
