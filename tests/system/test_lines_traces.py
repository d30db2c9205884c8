"""Traces small functions in this process, one rank after the other, and compares the traces. No launch.

A line that ends in `# NAME` is what the test of that name expects to see.
"""

import sys

import numpy
import pytest
import torch
from conftest import ROOT
from torch.nn.functional import scaled_dot_product_attention as attend
from torch.nn.functional import silu

sys.path.insert(0, str(ROOT / "python"))
from lockstep.lines import graph, tracer, value_index
from lockstep.lines.main import find_lines

sys.path.remove(str(ROOT / "python"))

GENERATOR = torch.Generator().manual_seed(0)
X, W = torch.randn(1, 2, 8, 16, generator=GENERATOR), torch.randn(16, 48, generator=GENERATOR) / 4
REAL = (torch.arange(8) < 6)[None]


@pytest.fixture
def explain(tmp_path):
    """Each side is a function of the rank. The reference's is called with None."""

    def call(reference, variant, ranks=1, control=None, tap="tap", requests=1):
        def trace(side, function, ranks):
            for rank in ranks:
                traced = tracer.Tracer(rank or 0)
                wanted = {
                    "tap": tap,
                    "samples": [0],
                    "folder": tmp_path / side,
                    "is_control": side == "control",
                }
                for _ in range(requests):
                    with traced.tracing({"samples": [0], "trace": wanted}):
                        result = function(rank)
                traced.on_tap(tap, result, lambda message: {"names": [message["name"]]})
            return tmp_path / side

        request = {"tap": tap, "sample": 0, "passed": [], "tolerance": 1e-5, "wrong_ranks": [0, 1]}
        request["axes"] = [[ranks, 1]] if ranks > 1 else []
        for side, function in {"reference": reference, "variant": variant, "control": control}.items():
            request[side] = function and trace(
                side, function, [None] if side == "reference" else range(ranks)
            )
        return find_lines(request)

    # Tracing turns compilation off for the rest of the process, which other tests share.
    with torch.compiler.set_stance("default"):
        yield call


def marks(found):
    return [
        (each["code"].partition("# ")[2], each["state"]) for each in found["lines"] if "# " in each["code"]
    ]


def note(found):
    assert found["lines"][-1]["state"] == "differs"
    return found["lines"][-1]["note"]


def attention_with(change):
    def run(_rank):
        q, k, v = (X @ W).chunk(3, -1)  # projection
        arguments = change({"query": q, "key": k, "value": v, "attn_mask": REAL.clone()})
        return attend(**arguments) * 2  # attention

    return run


def rows(names, order):
    def change(given):
        return given | {
            name: given[name].index_select(-1 if name == "attn_mask" else -2, order) for name in names
        }

    return change


KEYS = ("key", "value", "attn_mask")


@pytest.mark.parametrize(
    ("change", "wrong", "text"),
    [
        (rows(KEYS, torch.tensor([0, 1, 2, *range(8)])), "k", "k has 3 rows twice"),
        (rows(KEYS, torch.arange(2, 8)), "k", "k lacks 2 of 8 rows"),
        (rows(["value"], torch.tensor([1, 0, *range(2, 8)])), "v", "v has 2 rows in another order than k"),
        (rows(["attn_mask"], torch.zeros(8).long()), "mask", "queries see keys 6-7, which"),
        (lambda given: given | {"attn_mask": REAL & (torch.arange(8) != 3)}, "mask", "the mask hides key 3,"),
        (lambda given: given | {"attn_mask": REAL.log() + torch.arange(8)}, "mask", "adds other values"),
        (lambda given: given | {"key": given["key"].flip(1)}, "k", "6 rows of k that its head does not have"),
        (
            lambda given: given | {"query": given["query"] + 1},
            "q",
            "q has values that the reference does not",
        ),
        (lambda given: given | {"key": given["key"] / REAL.mT}, "k", "k has NaN or infinity"),
        (lambda given: given | {"scale": numpy.float64(1 / 16)}, "scale", "the scale is 0.0625, not 0.25"),
    ],
)
def test_the_wrong_argument_of_an_attention_is_named(explain, change, wrong, text):
    found = explain(attention_with(lambda given: given), attention_with(change))
    assert found["attention"]["wrong"] == [wrong]
    assert text in note(found)
    assert marks(found)[-1] == ("attention", "differs")
    assert found["never_produced"]["operator"] == "attention"


@pytest.mark.parametrize(
    "change",
    [
        rows(KEYS, torch.tensor([5, 4, 3, 2, 1, 0, 7, 6])),
        rows(KEYS, torch.arange(6)),
        rows(KEYS, torch.tensor([*range(8), 7, 7])),
        lambda given: given | {"attn_mask": REAL.log()},
    ],
)
def test_an_equivalent_attention_is_not_blamed_for_a_later_fault(explain, change):
    def faulty(rank):
        return attention_with(change)(rank) + 0.01  # later

    found = explain(attention_with(lambda given: given), faulty)
    assert marks(found) == [("attention", "agrees"), ("later", "differs")]
    assert found["attention"] is None


def test_queries_that_are_reordered_under_a_causal_mask_are_named(explain):
    def run(rank):
        q, k, v = (X @ W).chunk(3, -1)
        if rank is not None:
            q = q.roll(1, 2)  # reorder
        return attend(q, k, v, is_causal=True)

    found = explain(run, run)
    assert (found["attention"]["wrong"][0], marks(found)) == ("q", [("reorder", "suspect")])
    assert note(found).startswith("the rows of q are reordered; ")


def test_the_rank_with_the_wrong_heads_is_the_one_shown(explain):
    def run(rank):
        x = X if rank is None else X.chunk(2, 1)[rank]
        return attend(*(x @ W).chunk(3, -1), None if rank == 1 else REAL)

    found = explain(run, run, ranks=2)
    assert (found["rank"], found["attention"]["wrong"]) == (1, ["mask"])


@pytest.mark.parametrize("has_control", [True, False])
@pytest.mark.parametrize("rewritten", ["q", "k"])
def test_an_argument_that_has_other_values_by_design_is_not_blamed(explain, rewritten, has_control):
    def split(offset):
        def run(rank):
            q, k, v = (X @ W).chunk(3, -1)
            if rank is None:
                return attend(q, k, v, is_causal=True)
            q = q.chunk(2, 2)[rank]
            q, k, scale = (q / 4, k, 1.0) if rewritten == "q" else (q, k - k.mean(2, keepdim=True), None)
            positions = torch.arange(4) + rank * offset  # positions
            return attend(q, k, v, positions[:, None] >= torch.arange(8), scale=scale)

        return run

    found = explain(split(4), split(0), ranks=2, control=split(4) if has_control else None)
    assert (found["rank"], found["attention"], marks(found)) == (1, None, [("positions", "suspect")])


def test_a_harmless_difference_does_not_hide_the_fault_beside_it(explain):
    def run(rank):
        q, k, v = (X @ W).chunk(3, -1)
        bias = X[0, 0, :, :8] + (0 if rank is None else 0.5)
        v = v * (1 if rank is None else 1.1)  # values
        return attend(q, k, v, bias)

    found = explain(run, run)
    assert (found["attention"]["wrong"], marks(found)) == (["v"], [("values", "suspect")])


def test_a_line_with_a_wrong_view_is_not_said_to_agree(explain):
    def run(rank):
        y = (X @ W).view((2, 8, 48) if rank is None else (8, 2, 48))  # view
        return y.cumsum(1)

    assert marks(explain(run, run)) == [("view", "suspect")]


def test_a_control_may_have_complex_values(explain):
    def rotated(angle):
        def run(_rank):
            pairs = torch.view_as_complex(X.unflatten(-1, (8, 2))) * X[..., :8].sin()
            turned = pairs * torch.polar(torch.ones(8), angle * W[0, :8])  # rotate
            return torch.view_as_real(turned).flatten(-2)

        return run

    assert marks(explain(rotated(1), rotated(2), control=rotated(1))) == [("rotate", "differs")]


def test_a_value_that_the_variant_fuses_away_is_no_difference(explain):
    def by_hand(_rank):
        q, k, v = (X @ W).chunk(3, -1)
        return silu((q @ k.mT / 4).softmax(-1) @ v)

    def fused(_rank):
        attended = attend(*(X @ W).chunk(3, -1))  # fused
        return attended * attended.sigmoid().detach().sqrt()  # activation

    found = explain(by_hand, fused)
    assert marks(found) == [("fused", "agrees"), ("activation", "differs")]
    assert found["never_produced"]["operator"] == "silu"


def test_positions_that_restart_on_each_rank_are_found_although_each_is_a_right_one(explain):
    def run(rank):
        x = X if rank is None else X.chunk(2, 2)[rank]
        positions = torch.arange(x.shape[2])  # positions
        angles = positions[:, None] * 0.7 ** torch.arange(16)  # angles
        return x * angles.cos()

    assert marks(explain(run, run, ranks=2)) == [("positions", "suspect"), ("angles", "differs")]


def test_a_missing_sum_over_the_ranks_is_traced_to_its_terms(explain):
    def run(rank):
        x, w = (X, W) if rank is None else (X.chunk(2, -1)[rank], W.chunk(2)[rank])
        y = x @ w  # terms
        y = y + 0.1  # use
        return silu(y)

    found = explain(run, run, ranks=2)
    assert marks(found) == [("terms", "suspect"), ("use", "differs")]
    assert found["lines"][-2]["note"] == "right only when summed over the ranks"


def test_rows_in_the_wrong_place_are_traced_past_operators_that_work_by_row(explain):
    def run(rank):
        y = silu(X)
        if rank is not None:
            y = torch.cat(y.chunk(2, 2)[::-1], 2)  # swap
        return y @ W  # result

    found = explain(run, run)
    assert marks(found) == [("swap", "suspect"), ("result", "differs")]
    assert note(found) == "has the reference's values, in some order"


def test_a_value_that_the_control_shards_alike_is_not_said_to_be_lacking(explain):
    def joined(order):
        def run(rank):
            x = X[0, 0, 0, :8].repeat(2, 2, 1) + W[:2, :2, None]
            parts = [each.tanh() for each in x.chunk(1 if rank is None else 4, -1)]
            return torch.cat(parts[::order], -1).cumsum(-1)

        return run

    assert explain(joined(1), joined(-1), control=joined(1))["never_produced"]["operator"] == "cat"


def test_a_row_that_is_wrongly_zeroed_is_found(explain):
    def run(rank):
        y = silu(X)
        if rank is not None:
            y = y * (torch.arange(8) < 7)[:, None]  # zeroed
        return (y + 1) @ W

    assert ("zeroed", "suspect") in marks(explain(run, run))


def in_blocks(skips_rescaling):
    def run(_rank):
        q, k, v = (X @ W).chunk(3, -1)
        scores = [q @ each.mT / 4 for each in k.chunk(2, 2)]
        tops = [each.amax(-1, keepdim=True) for each in scores]
        weights = [(each - top).exp() for each, top in zip(scores, tops, strict=True)]
        if not skips_rescaling:
            weights = [each * top.exp() for each, top in zip(weights, tops, strict=True)]  # rescale
        total = sum(each.sum(-1, keepdim=True) for each in weights)
        result = sum(each @ values for each, values in zip(weights, v.chunk(2, 2), strict=True))
        return result / total

    return run


def test_a_control_shows_the_line_that_the_variant_skips(explain):
    found = explain(lambda _: attend(*(X @ W).chunk(3, -1)), in_blocks(True), control=in_blocks(False))
    assert marks(found) == [("rescale", "suspect")]
    assert len(found["lines"]) <= 5


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x.clone()

    @staticmethod
    def backward(_context, gradient):
        return gradient * 0.5  # backward


@pytest.mark.parametrize("is_custom", [True, False])
def test_a_backward_gets_its_own_lines_or_those_of_its_forward(explain, is_custom):
    def run(rank):
        weight = W.clone().requires_grad_()
        y = X @ weight  # layer
        if rank is not None and is_custom:
            y = Halve.apply(y)
        elif rank is not None:
            y = (y + y.detach()) / 2  # forward
        silu(y).sum().backward()  # loss
        return weight.grad

    expected = ("backward" if is_custom else "forward", "suspect")
    assert marks(explain(run, run)) == [("loss", "agrees"), expected, ("layer", "differs")]


@pytest.mark.parametrize("through_numpy", [True, False])
def test_a_detach_is_blamed_only_if_the_model_uses_its_result(explain, through_numpy):
    def run(rank):
        weight = W.clone().requires_grad_()
        y = gate = X @ weight
        if rank is not None:
            y.detach().abs().mean().item()  # logged
            gate = torch.from_numpy(y.detach().numpy()) if through_numpy else y.data.clone()  # used
        (y * gate.sigmoid()).sum().backward()
        return weight.grad

    found = explain(run, run, tap="grad:weight")
    assert marks(found) == [("used", "suspect")]
    assert "autograd does not go through detach" in [each["note"] for each in found["lines"]]


def test_the_first_change_from_a_control_is_where_an_earlier_request_is_used(explain):
    def keeping(factor):
        kept = []

        def run(_rank):
            y = silu(X)
            if factor and kept:
                y = y + factor * kept[-1]  # leak
            kept.append(y.tanh().mean(2, keepdim=True))
            return y @ W

        return run

    found = explain(keeping(0), keeping(0.1), control=keeping(0), requests=2)
    assert [each["code"][-6:] for each in found["lines"] if "first change" in each["note"]] == ["# leak"]


def test_the_line_that_keeps_a_result_for_later_requests_is_shown(explain):
    kept = {}

    def run(rank):
        y = silu(X if rank is None or kept else X + 1) @ W
        return y if rank is None else kept.setdefault("y", y.clone())  # keep

    assert ("keep", "suspect") in marks(explain(run, run, requests=2))


def test_the_first_change_from_a_control_is_where_another_right_value_is_used(explain):
    def summing(count):
        def run(_rank):
            terms = [(X * (i + 1)).tanh() for i in range(3)]
            return torch.stack(terms[:count]).sum(0) @ W  # use

        return run

    found = explain(summing(2), summing(3), control=summing(2))
    assert not any("tanh" in each["code"] and each["state"] != "agrees" for each in found["lines"])
    assert marks(found) == [("use", "differs")]


def test_a_view_that_only_the_variant_attends_to_is_no_change_from_the_control(explain):
    def attending(drops_padding):
        def run(_rank):
            q, k, v = (X @ W).chunk(3, -1)  # views
            if drops_padding:
                k, v = k[:, :, REAL[0]], v[:, :, REAL[0]]  # drop
            return attend(q, k, v)

        return run

    found = explain(attending(True), attending(False), control=attending(True))
    assert [each for each in marks(found) if each[1] == "suspect"] == [("drop", "suspect")]


def test_a_result_that_went_through_numpy_has_its_line(explain):
    def run(rank):
        scores = (X @ W).softmax(-1 if rank is None else -2)  # softmax
        return torch.from_numpy(scores.numpy().copy())

    assert marks(explain(run, run)) == [("softmax", "differs")]


def test_old_values_are_dropped_without_changing_the_answer(explain, monkeypatch):
    monkeypatch.setattr(graph, "MAX_KEPT_BYTES", 6 * X.nbytes)

    def run(rank):
        y = X
        for _ in range(20):
            y = y.sin() + X  # loop
        return y * (2 if rank is None else 3)  # factor

    assert marks(explain(run, run)) == [("loop", "agrees"), ("factor", "differs")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_values_are_found_in_any_layout_and_not_by_chance(dtype):
    values, other = torch.randn(2, 4, 12, 32, generator=GENERATOR).to(dtype)
    index = value_index.ValueIndex([other[:1], values], 1e-5 if dtype == torch.float32 else 0.02)
    shuffled = values.permute(1, 0, 2)[torch.randperm(12, generator=GENERATOR)].flatten(1)
    assert [index.find(each).share for each in (shuffled, values.mT, values[1:3, 5:])] == [1, 1, 1]
    assert index.find(other[1:]).share == 0
    assert index.find(values[:1, :2, : 5 if dtype == torch.float32 else 9]).share == 1
    assert index.find(torch.cat([values[0], other[1]])).share == 0.5
    assert index.find(torch.ones(4, 12)) is None


def test_one_wrong_row_of_a_large_tensor_is_noticed():
    values = torch.randn(4096, 256, generator=GENERATOR)
    index = value_index.ValueIndex([values], 1e-5)
    wrong = values.index_put([torch.tensor([1234])], values[1234] * 1.01)
    assert index.find(wrong).share < index.find(values).share == 1
