"""Gives the taps in a variant's step the call numbers that they have in the reference."""

from collections import Counter

from .channel import Json


class CallNumbers:
    """A variant may leave out calls of the step module or of those inside it, or change their order.

    Two taps must never have one name. So once a variant has made more calls than the reference, as with
    micro-batches, its numbers only go forward.
    """

    def __init__(self, reference: Json, latest: Counter[str]) -> None:
        """`latest` has the number of each module's latest call, and is changed."""
        self._counts: list[dict[str, int]] = [
            reference["counts"][each["counts"]] for each in reference["calls"]
        ]
        self._latest = latest
        # The reference's numbers before its call `_position`.
        self._before: Counter[str] = Counter()
        self._position = 0
        self._highest: Counter[str] = Counter()
        self._has_more_calls = False
        self.matched: set[int] = set()

    def begin(self, call: int) -> None:
        """`call` is an index into the reference's calls."""
        for counts in self._counts[self._position : call]:
            self._before.update(counts)
        for counts in self._counts[call : self._position]:
            self._before.subtract(counts)
        self._position = call
        self._has_more_calls |= call in self.matched
        self.matched.add(call)
        self._highest = self._latest.copy()
        goes_back = not self._has_more_calls and call < max(self.matched)
        for module in self._counts[call]:
            self._latest[module] = max(self._before[module], 0 if goes_back else self._latest[module])

    def end(self, counts: dict[str, int]) -> None:
        """`counts` are the calls that the variant has made since begin()."""
        if self.matched:
            self._has_more_calls |= any(n > self._counts[self._position].get(m, n) for m, n in counts.items())
            self._latest |= self._highest
