"""`lockstep.record`, `lockstep.tap` and `lockstep compare`."""

import copy
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import jsonschema
import numpy as np
import pytest
import torch
from conftest import ROOT, Run, environment
from namespaces import require
from python_cases import SCRIPTS, diffusers_release, first_tap, share_compared
from torch import nn

sys.path.insert(0, str(ROOT / "python"))
from lockstep import record, tap


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.scale = nn.Linear(64, 64), 1.0

    def forward(self, x):
        return x + self.scale * self.mix(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(8, 64), nn.Linear(64, 8)
        self.layers = nn.Sequential(Layer(), Layer())

    def forward(self, x):
        hidden = self.layers(self.embed(x))
        return {"logits": self.head(hidden), "hidden": hidden}


def build(dtype=torch.float32, seed=0):
    torch.manual_seed(seed)
    return Model().to(dtype)


@torch.no_grad()
def generate(model, parts=1):
    x = torch.linspace(-9, 9, 4 * 6 * 8).sin().view(4, 6, 8).to(model.head.weight.dtype)
    for _ in range(3):
        x = x - torch.cat([model.forward(each)["logits"] for each in x.chunk(parts)]) / 3
    return tap("latents", x)


@pytest.fixture
def recorded(tmp_path):
    def call(name, model, parts=1, **options):
        with record(model, tmp_path / name, **options):
            generate(model, parts)
        return tmp_path / name

    return call


@pytest.fixture
def compare(lockstep, tmp_path_factory):
    def call(*arguments):
        out = tmp_path_factory.mktemp("compare") / "run"
        result = lockstep("compare", *arguments, "--out", out)
        return Run(result.code, result.stdout, result.stderr, None, out)

    return call


def taps_of(run):
    with h5py.File(run.folder / run.one()["activations"]) as file:
        return {name: np.array(values) for name, values in file["samples/0/taps"].items()}


def with_changed(model, change):
    change(changed := copy.deepcopy(model))
    return changed


@pytest.mark.parametrize("noise", [None, "--jitter", "--oracle"])
def test_an_engine_that_splits_its_batches_passes_and_a_wrong_one_is_located(recorded, compare, noise):
    model = build()
    options = {
        None: [],
        "--jitter": [noise, recorded("jitter", model, jitter=True)],
        "--oracle": [noise, recorded("oracle", build(torch.float64))],
    }[noise]
    reference = recorded("reference", model)
    right = compare(reference, recorded("right", model, parts=2), *options)
    assert (right.code, share_compared(right.one())) == (0, 1)
    np.testing.assert_array_equal(taps_of(right)["latents"], generate(model, parts=2))
    scaled = with_changed(model, lambda each: setattr(each.layers[1], "scale", 1.01))
    wrong = compare(reference, recorded("wrong", scaled), *options)
    assert (wrong.code, first_tap(wrong.one())) == (1, "layers.1")


def test_the_result_is_an_ordinary_run_folder(recorded, compare, lockstep):
    other = with_changed(build(), lambda each: each.layers[1].mix.bias.data.neg_())
    run = compare(recorded("reference", build()), recorded("variant", other))
    jsonschema.validate(run.report, json.loads((ROOT / "schemas/run.schema.json").read_text()))
    assert run.one()["reason"].startswith(
        "the weight layers.1.mix.bias differs from the reference's; layers.1.mix "
    )
    for command in (["trace", run.folder, run.one()["id"]], ["explain", run.folder, run.one()["id"]]):
        result = lockstep(*command)
        assert (result.code, "layers.1.mix" in result.stdout) == (0, True), result.output
    assert lockstep("report", run.folder).code in (0, 1)
    assert 'failures="1"' in (run.folder / "junit.xml").read_text()


def test_an_error_that_may_be_rounding_needs_a_measure_of_noise(recorded, compare):
    reference = recorded("reference", build())
    variant = recorded(
        "variant", with_changed(build(), lambda each: setattr(each.layers[1], "scale", 1.0001))
    )
    unsure = compare(reference, variant)
    assert (unsure.code, unsure.one()["status"]) == (3, "error")
    assert "record the reference again with jitter=True" in unsure.one()["reason"]
    sure = compare(reference, variant, "--jitter", recorded("jitter", build(), jitter=True))
    assert first_tap(sure.one()) == "layers.1"


def test_another_seed_is_named_as_the_cause(recorded, compare):
    run = compare(recorded("reference", build()), recorded("variant", build(seed=1)))
    assert "the script probably isn't seeded" in run.one()["weights"]


def test_a_half_precision_engine_is_judged_against_a_float32_reference(recorded, compare):
    jitter = recorded("jitter", build(), jitter=True)
    run = compare(recorded("reference", build()), recorded("half", build(torch.bfloat16)), "--jitter", jitter)
    assert (share_compared(run.one()), run.one()["patch"]) == (1, "bfloat16")


@pytest.mark.parametrize("wrong", [torch.neg, lambda x: x.flip(1)], ids=["values", "order"])
def test_a_fault_that_half_precision_hides_from_later_taps_still_diverges(recorded, compare, wrong):
    model = build(torch.bfloat16)
    model.layers[1].scale = 0.001
    faulty = with_changed(
        model, lambda each: each.layers[1].mix.register_forward_hook(lambda *call: wrong(call[2]))
    )
    jitter = recorded("jitter", model, jitter=True)
    run = compare(recorded("reference", model), recorded("faulty", faulty, parts=2), "--jitter", jitter)
    assert first_tap(run.one()) == "layers.1.mix"


def test_the_entries_of_a_result_are_matched_by_key(recorded, compare):
    class Reordered(Model):
        def forward(self, x):
            return dict(reversed(super().forward(x).items()))

    other = Reordered()
    other.load_state_dict(build().state_dict())
    assert share_compared(compare(recorded("reference", build()), recorded("variant", other)).one()) == 1


def test_a_recording_can_be_limited_by_module_and_by_call(recorded, compare):
    folders = [recorded(name, build(), modules="layers.*.mix", calls=[2]) for name in ("a", "b")]
    expected = {"layers.0.mix#2", "layers.1.mix#2", "output#2[0]", "output#2[1]", "latents"}
    assert set(taps_of(compare(*folders))) == expected


def test_a_missing_call_or_tap_never_passes(recorded, compare, tmp_path):
    reference = recorded("reference", model := build())
    assert (
        "'output#3[0]' was not compared" in compare(reference, recorded("short", model, calls=[1, 2])).stdout
    )
    with record(model, tmp_path / "more"):
        tap("extra", generate(model))
    assert "'extra' was not compared: it is missing" in compare(tmp_path / "more", reference).stdout


@pytest.mark.parametrize("is_compiled", [False, True])
def test_recording_changes_no_result_and_leaves_nothing_behind(tmp_path, is_compiled):
    torch.manual_seed(0)
    # Without gradients and hooks, this layer takes a fast path that rounds otherwise.
    model = nn.Sequential(nn.TransformerEncoderLayer(32, 4, batch_first=True), nn.Linear(32, 8)).eval()
    graphs = []
    if is_compiled:
        model = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    x, call, state = torch.randn(2, 9, 32), nn.Module.__call__, torch.get_rng_state()
    with torch.no_grad():
        with record(model, tmp_path / "taps"):
            recorded = model(x)
        assert len(graphs) == is_compiled
        assert torch.equal(recorded, model(x))
    assert nn.Module.__call__ is call
    assert torch.equal(torch.get_rng_state(), state)
    assert b'"name": "output"' in (tmp_path / "taps/rank-0.taps").read_bytes()


def test_taps_are_on_disk_before_the_block_ends(tmp_path):
    model = nn.Linear(1024, 1024)
    with record(model, tmp_path):
        model(torch.zeros(2048, 1024))
        assert (tmp_path / "rank-0.taps").stat().st_size >= 4 * 2048 * 1024


def on_ranks(monkeypatch, folder, model, *functions):
    """Records one function for each rank, without a process group."""
    for rank, function in enumerate(functions):
        monkeypatch.setenv("WORLD_SIZE", str(len(functions)))
        monkeypatch.setenv("RANK", str(rank))
        with torch.no_grad(), record(model[rank] if isinstance(model, list) else model, folder):
            function()
    return folder


X = torch.linspace(-9, 9, 12 * 8).sin().view(1, 12, 8)


def test_rows_that_match_nothing_are_padding_only_where_padding_can_be(compare, monkeypatch, tmp_path):
    model = build()

    def verdict(name, *functions):
        return compare(tmp_path / "whole", on_ranks(monkeypatch, tmp_path / name, model, *functions)).one()

    on_ranks(monkeypatch, tmp_path / "whole", model, lambda: model(X))
    padded = torch.cat([X[:, 8:], torch.full((1, 4, 8), 5.0)], 1)
    assert verdict("padded", lambda: model(X[:, :8]), lambda: model(padded))["status"] == "pass"
    assert verdict("warm-up", lambda: [model(X + 1), model(X)])["status"] == "pass"
    stale = verdict("stale", lambda: model(X), lambda: model(X[:, :5] + 1))
    assert (first_tap(stale), stale["first_divergence"]["ranks"]) == ("output[0]", [1])
    assert verdict("extra", lambda: [model(X), model(X + 1)])["status"] != "pass"


def test_an_output_may_keep_padding_only_if_the_inputs_had_it(compare, tmp_path):
    model, pad = nn.Sequential(nn.Identity(), nn.Linear(8, 8)), nn.ConstantPad2d((0, 0, 0, 4), 5.0)
    for name, x in (("reference", X), ("padded-outside", pad(X)), ("padded-inside", X)):
        model[0] = pad if name == "padded-inside" else nn.Identity()
        with record(model, tmp_path / name):
            model(x)
    assert compare(tmp_path / "reference", tmp_path / "padded-outside").code == 0
    assert first_tap(compare(tmp_path / "reference", tmp_path / "padded-inside").one()) == "output"


def test_the_last_part_of_a_model_that_is_never_called_is_its_output(compare, tmp_path):
    parts = nn.ModuleDict({"first": nn.Linear(8, 8), "last": nn.Linear(8, 8)})
    for name, x in (("reference", X), ("reversed", X.flip(1)), ("half", X[:, :6])):
        with record(parts, tmp_path / name):
            parts.last(parts.first(x))
    for name in ("reversed", "half"):
        assert first_tap(compare(tmp_path / "reference", tmp_path / name).one()) == "output"


def test_the_ranks_losses_must_have_the_references_as_their_mean(compare, monkeypatch, tmp_path):
    class Loss(Model):
        def forward(self, x):
            return super().forward(x)["logits"].square().mean()

    torch.manual_seed(0)
    model = Loss()
    whole = on_ranks(monkeypatch, tmp_path / "whole", model, lambda: model(X))
    equal = on_ranks(monkeypatch, tmp_path / "equal", model, lambda: model(X[:, :6]), lambda: model(X[:, 6:]))
    assert share_compared(compare(whole, equal).one()) == 1
    uneven = on_ranks(
        monkeypatch, tmp_path / "uneven", model, lambda: model(X[:, :1]), lambda: model(X[:, 1:])
    )
    assert "it is not the mean of the ranks' own losses" in compare(whole, uneven).one()["reason"]


def test_a_plain_column_shard_after_a_fused_one_has_not_moved(compare, monkeypatch, tmp_path):
    class Columns(nn.Module):
        def __init__(self, fused, plain):
            super().__init__()
            self.fused, self.plain = (
                nn.Linear(8, len(fused), bias=False),
                nn.Linear(8, len(plain), bias=False),
            )
            self.fused.weight.data, self.plain.weight.data = fused, plain

        def forward(self, x):
            self.fused(x)
            return self.plain(x)

    torch.manual_seed(0)
    (gate, up, plain), x = torch.randn(3, 32, 8).bfloat16(), X.bfloat16()
    whole = Columns(torch.cat([gate, up]), plain)
    shards = [
        Columns(torch.cat([gate[half], up[half]]), plain[half]) for half in (slice(16), slice(16, None))
    ]
    on_ranks(monkeypatch, tmp_path / "whole", whole, lambda: whole(x))
    on_ranks(monkeypatch, tmp_path / "shards", shards, lambda: shards[0](x), lambda: shards[1](x))
    assert share_compared(compare(tmp_path / "whole", tmp_path / "shards").one()) == 1


def test_stages_may_number_their_layers_from_zero(compare, monkeypatch, tmp_path):
    torch.manual_seed(0)
    layers, x = [Layer() for _ in range(4)], torch.randn(1, 9, 64)
    whole, stages = nn.Sequential(*layers), [nn.Sequential(*layers[:2]), nn.Sequential(*layers[2:])]
    between = stages[0](x)
    on_ranks(monkeypatch, tmp_path / "whole", whole, lambda: whole(x))
    on_ranks(monkeypatch, tmp_path / "stages", stages, lambda: stages[0](x), lambda: stages[1](between))
    assert share_compared(compare(tmp_path / "whole", tmp_path / "stages").one()) == 1


def test_calls_from_two_threads_may_overtake_each_other(compare, tmp_path):
    model = build()
    with record(model, tmp_path / "serial"):
        model(X), model(X + 1)

    def overtake(*_):
        hook.remove()
        with ThreadPoolExecutor() as other:
            other.submit(model, X + 1).result()

    hook = model.layers[1].register_forward_pre_hook(overtake)
    with record(model, tmp_path / "threads"):
        model(X)
    assert share_compared(compare(tmp_path / "serial", tmp_path / "threads").one()) == 1


def test_blocks_may_overlap_and_a_dict_names_its_models(compare, tmp_path):
    first, second, call = build(), build(seed=1), nn.Module.__call__
    blocks = [
        record({"a": first, "b": second}, tmp_path / "ab"),
        record({"b": second, "a": first}, tmp_path / "ba"),
    ]
    for block in blocks:
        block.__enter__()
    first(X), second(X)
    for block in blocks:
        block.__exit__(None, None, None)
    assert nn.Module.__call__ is call
    assert {"a.embed", "output:b[0]"} <= set(taps_of(run := compare(tmp_path / "ab", tmp_path / "ba")))
    assert share_compared(run.one()) == 1


def test_own_taps_may_be_text_half_precision_or_inside_compiled_code(compare, tmp_path):
    def recording(name, text="cat", factor=1.0, scale=1.0):
        model = with_changed(build(), lambda each: setattr(each.layers[1], "scale", scale))
        finish = torch.compile(lambda x: tap("compiled", x * factor) + 1, backend="eager")
        with record(model, tmp_path / name):
            tap("half", finish(model(X)["logits"]).bfloat16())
            tap("text", text)
        return tmp_path / name

    reference = recording("reference")
    assert first_tap(compare(reference, recording("text", text="cot")).one()) == "text"
    assert first_tap(compare(reference, recording("compiled", factor=2.0)).one()) == "compiled"
    assert first_tap(compare(reference, recording("scale", scale=1.01)).one()) == "layers.1"


def refusal(compare, *arguments):
    run = compare(*arguments)
    assert (run.code, run.folder.exists(), run.stderr.count("error: ")) == (2, False, 1), run.output
    return run.stderr


def test_a_recording_that_was_cut_short_is_refused(recorded, compare, tmp_path):
    reference, variant = recorded("reference", model := build()), recorded("variant", model)
    whole = (variant / "rank-0.taps").read_bytes()
    for size in (4, 500, len(whole) // 2, whole.rindex(b'{"kind": "end"') - 8, len(whole) - 1):
        (variant / "rank-0.taps").write_bytes(whole[:size])
        assert "was cut short" in refusal(compare, reference, variant)
    with pytest.raises(KeyError), record(model, tmp_path / "failed"):
        {}[generate(model).shape]
    assert "by KeyError" in refusal(compare, reference, tmp_path / "failed")


def test_a_recording_that_lacks_a_rank_is_refused(recorded, compare, monkeypatch):
    reference = recorded("reference", build())
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("RANK", "1")
    variant = recorded("variant", build())
    assert "lacks ranks 0, 2 of 3" in refusal(compare, reference, variant)
    for rank in "02":
        monkeypatch.setenv("RANK", rank)
        monkeypatch.setenv("TORCHELASTIC_RUN_ID", "later")
        recorded("variant", build())
    assert "are from different runs" in refusal(compare, reference, variant)


def test_other_recordings_that_would_prove_nothing_are_refused(recorded, compare, tmp_path):
    reference, variant = recorded("reference", model := build()), recorded("variant", model)
    jitter = recorded("jitter", model, jitter=True)
    assert "is the reference itself" in refusal(compare, reference, reference)
    assert "can only follow --jitter" in refusal(compare, jitter, variant)
    assert "made with jitter=True" in refusal(compare, reference, variant, "--jitter", variant)
    other = recorded("other", build(seed=1), jitter=True)
    assert "the weight embed.weight differs" in refusal(compare, reference, variant, "--jitter", other)
    assert "must be more precise" in refusal(compare, reference, variant, "--oracle", variant)
    assert "'layer.*' in its `modules`" in refusal(
        compare, reference, recorded("typo", model, modules="layer.*")
    )
    assert "this is no recording" in refusal(compare, reference, tmp_path)
    with record(model, tmp_path / "empty"):
        pass
    assert "has no tap" in refusal(compare, reference, tmp_path / "empty")
    file = variant / "rank-0.taps"
    file.write_bytes(file.read_bytes().replace(b'"version": 1,', b'"version": 2,', 1))
    assert "has version 2, and this lockstep reads version 1" in refusal(compare, reference, variant)


def test_a_recording_is_never_overwritten(recorded):
    before = (recorded("taken", build()) / "rank-0.taps").read_bytes()
    with pytest.raises(FileExistsError, match="already holds a recording"):
        recorded("taken", build(seed=1))
    assert (recorded("again", build()) / "rank-0.taps").read_bytes() == before


@pytest.mark.skipif(torch.version.cuda is not None, reason="with a CUDA build, diffusers asks for a GPU")
def test_the_ulysses_mask_bug_of_diffusers_0_38_is_located_in_bfloat16(compare, tmp_path):
    path = f"{ROOT / 'python'}:{diffusers_release('0.38.0')}"
    # torchrun listens on every interface, so it gets a network of its own.
    require(*(private := ["unshare", "--map-root-user", "--net"]), "true")
    launch = [*private, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable]
    launch += ["-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    for name, ranks, *more in (("dense", 1), ("jitter", 1, "--jitter"), ("ulysses", 2)):
        command = [*launch, f"--nproc-per-node={ranks}", SCRIPTS / "qwen.py"]
        variables = environment({"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"})
        # Gloo may abort as Python shuts down, with or without a recording. One that is not whole is refused.
        subprocess.run([*command, "--record", tmp_path / name, *more], env=variables, check=False)
    for options in ([], ["--jitter", tmp_path / "jitter"]):
        run = compare(tmp_path / "dense", tmp_path / "ulysses", *options)
        assert first_tap(run.one()) == "transformer_blocks.0.attn.to_out.0"
