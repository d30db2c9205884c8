"""A diffusers pipeline as the model: loading, noise, batches, results and layouts."""

import importlib.util
import shutil
import zlib

import h5py
import pytest
import torch
from conftest import write_case
from diffusers_oracle import read_tensor
from python_cases import MODELS, first_tap, run_together, share_compared

PROMPTS = ["a red fox runs in the snow", "the blue boat"]
IMAGE = {"prompt": {"per_sample": PROMPTS}, "num_inference_steps": 3, "height": 8, "width": 8}
FLUX = IMAGE | {"max_sequence_length": 8}
WAN = FLUX | {"negative_prompt": "blurry", "height": 16, "width": 16, "num_frames": 3}
ONLY_REFERENCE = {"rule": "bitwise", "warm_up": False}


def target(name):
    return f"{MODELS}/pipelines.py:{name}"


def case(builder, inputs, patches=(), model=None, **matrix):
    return {
        "model": {"python": target(builder), **(model or {})},
        "inputs": inputs,
        "taps": "blocks",
        "patches": {name: {"python": target(name)} for name in patches},
        "matrix": {"batch": 2, "patch": list(patches) or "none", **matrix},
    }


def stored(run, file, tap, sample):
    with h5py.File(run.folder / file) as opened:
        return read_tensor(opened[f"samples/{sample}/taps"][tap])


@pytest.fixture(scope="module")
def builders():
    spec = importlib.util.spec_from_file_location("pipelines", MODELS / "pipelines.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="module")
def saved(builders, tmp_path_factory):
    """A pipeline, and a folder that has it under `flux` and in a hub cache as `someone/tiny`."""
    torch.manual_seed(0)
    pipeline, folder = builders.flux(), tmp_path_factory.mktemp("saved")
    for component in (pipeline.text_encoder, pipeline.text_encoder_2):
        component.eval()
    pipeline.save_pretrained(folder / "flux")
    repository, commit = folder / "home/hub/models--someone--tiny", "0123456789" * 4
    shutil.copytree(folder / "flux", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    return pipeline, folder


@pytest.fixture(scope="module")
def loaded(run_case, saved):
    folder = saved[1]
    source = {"pretrained_model_name_or_path": str(folder / "flux")}
    models = {
        # First, so that the worker has imported this class before the others need it.
        "class": {"python": "diffusers:FluxPipeline", "weights": "flux"},
        "folder": {"pipeline": "flux"},
        "hub": {"pipeline": "someone/tiny"},
        "method": {"python": "diffusers:DiffusionPipeline.from_pretrained", "config": source},
        "random": {"pipeline": "flux", "weights": "random"},
        "typo": {"pipeline": "someone/tiny-typo"},
        "unloaded": {"python": "diffusers:FluxPipeline"},
        "wrapped": {"python": target("loaded_flux"), "config": {"folder": str(folder / "flux")}},
    }
    inputs = FLUX | {"output_type": "pt", "num_images_per_prompt": 2}
    (folder / "cases").mkdir()
    for name, model in models.items():
        model |= {key: "../flux" for key in model if model[key] == "flux"}
        content = {"model": model, "inputs": inputs, "samples": 2, "taps": ["transformer"], "store": "all"}
        if name == "folder":
            content["reference"] = {"model": {"pipeline": "someone/tiny"}}
        write_case(folder / "cases", content | {"check": ONLY_REFERENCE, "matrix": {"seed": 5}}, name)
    return run_case(folder / "cases", env={"HF_HOME": str(folder / "home"), "HF_HUB_OFFLINE": "1"})


@pytest.fixture(scope="module")
def run(run_case, tmp_path_factory):
    both = {"config": {"two_denoisers": True, "stochastic": True}}
    image = {"image": {"shape": ["batch", 3, 8, 8], "uniform": [0, 1]}, "strength": 1.0}
    from_image = {"config": {"from_image": True}, "call": target("call")}
    cases = {
        "wan": case(
            "wan",
            WAN | {"output_type": "pil"},
            ["fused_copy", "wrong_copy", "unassigned_copy", "first_noise_for_all", "results_reversed"],
        ),
        "layouts": case("wan", WAN, model=both, layout=[{"ulysses": 2}, {"ring": 2}, {"dp": 2}]),
        "cfg": case(
            "wan",
            WAN,
            model={"parallelize": target("split_guidance")},
            layout=[{"cfg": 2}, {"cfg": 2, "options": {"swap_at": 1}}],
        ),
        "flux": case("flux", FLUX, ["sliced_vae", "darker_in_half_precision"], dtype="bfloat16"),
        "float64": case("flux", FLUX, ["rounded_inside"]),
        "unet": case(
            "stable_diffusion",
            {"prompt": IMAGE["prompt"], "negative_prompt": "dark", "num_inference_steps": 2} | image,
            model=from_image,
            layout=[{}, {"ulysses": 2}],
        ),
        "list": case("flux", FLUX | {"prompt": PROMPTS}, batch=1) | {"check": ONLY_REFERENCE},
    }
    for name in ("flux", "float64"):
        cases[name] |= {"store": "all", "taps": ["transformer", "transformer.x_embedder", "vae.decoder"]}
    return run_together(run_case, tmp_path_factory, cases)


@pytest.mark.parametrize("name", ["class", "folder", "hub", "method", "random"])
def test_a_loaded_pipeline_gives_what_diffusers_gives(loaded, saved, name):
    combination = loaded.one(case=name)
    assert share_compared(combination) == 1
    for sample, prompt in enumerate(PROMPTS):
        generators = [torch.Generator().manual_seed(zlib.crc32(f"5,{sample},{k}".encode())) for k in (0, 1)]
        arguments = FLUX | {"prompt": prompt, "generator": generators, "num_images_per_prompt": 2}
        expected = saved[0](**arguments, output_type="pt").images
        found = stored(loaded, combination["reference"], "output", sample)
        assert torch.allclose(found, expected, rtol=0, atol=1e-5) == (name != "random")


def test_loading_shows_no_progress_bar(loaded):
    logs = [file.read_text() for file in loaded.folder.rglob("*.log")]
    assert logs
    assert not any("it/s" in log for log in logs)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("typo", "there is no folder 'someone/tiny-typo', so it was taken for a hub name"),
        ("unloaded", "FluxPipeline needs a folder or a hub name in 'model.pipeline'"),
        ("wrapped", "random weights would replace its own; add 'weights: own'"),
    ],
)
def test_a_pipeline_that_cannot_be_loaded_as_meant_is_an_error(loaded, name, message):
    assert loaded.one(case=name)["status"] == "error"
    assert message in loaded.one(case=name)["reason"]


@pytest.mark.parametrize(
    ("source", "prompt", "message"),
    [
        ("./absent", IMAGE["prompt"], "there is no folder"),
        (".", IMAGE["prompt"], "it has no model_index.json"),
        ("someone/tiny", PROMPTS, "write 'prompt: {per_sample: [...]}'"),
    ],
)
def test_plan_refuses_a_bad_source_or_a_list_of_prompts(lockstep, tmp_path, source, prompt, message):
    content = {"model": {"pipeline": source}, "inputs": {"prompt": prompt}, "matrix": {"batch": 2}}
    result = lockstep("plan", write_case(tmp_path, content))
    assert result.code == 2
    assert message in result.output


def test_a_list_of_prompts_is_refused_at_batch_1_too(run):
    assert "'prompt' has 2 entries for a batch of 1" in run.one(case="list")["reason"]


def test_a_patch_may_return_a_pipeline_or_replace_a_component(run):
    assert share_compared(run.one(patch="fused_copy")) == 1
    assert first_tap(run.one(patch="wrong_copy")) == "transformer.blocks.1"
    assert "which is not in the pipeline" in run.one(patch="unassigned_copy")["reason"]


def test_each_sample_has_its_own_noise_and_frames(run):
    shared = run.one(patch="first_noise_for_all")
    assert first_tap(shared).startswith("transformer.")
    assert shared["first_divergence"]["sample"] == 1
    assert first_tap(run.one(patch="results_reversed")) == "output[frames.0.0]"


def test_two_denoisers_and_a_stochastic_scheduler_pass_in_every_layout(run):
    assert [share_compared(each) for each in run.select(case="layouts")] == [1, 1, 1]
    assert any("log-sum-exp" in each for each in run.one(layout={"ring": 2})["python"]["stand_ins"])


def test_guidance_branches_on_two_ranks(run):
    correct, swapped = run.select(case="cfg")
    assert share_compared(correct) == 1
    assert first_tap(swapped).startswith("transformer.")


def test_pixels_in_half_precision(run):
    assert share_compared(run.one(patch="sliced_vae")) == 1
    darker = run.one(patch="darker_in_half_precision")
    assert first_tap(darker) == "output[images.0]"
    assert darker["first_divergence"]["kind"] == "precision"


@pytest.mark.parametrize(
    ("patch", "wide"), [("sliced_vae", torch.float32), ("rounded_inside", torch.float64)]
)
def test_the_oracle_starts_from_the_noise_of_the_reference(run, patch, wide):
    combination = run.one(patch=patch)
    reference, oracle = (
        stored(run, combination[role], "transformer.x_embedder", 1) for role in ("reference", "oracle")
    )
    assert reference.dtype != oracle.dtype == wide
    assert (reference - oracle).norm() < 0.005 * oracle.norm()


def test_a_pipeline_runs_again_in_float64(run):
    assert run.one(case="float64")["first_divergence"]["kind"] == "precision"


def test_a_unet_with_batched_guidance_and_a_sampling_encoder(run):
    alone, split = run.select(case="unet")
    assert share_compared(alone) == 1
    assert "UNet2DConditionModel has no _cp_plan, which diffusers needs for 'ulysses'" in split["reason"]


def test_components_get_their_own_dtypes(builders):
    from lockstep.worker.pipeline import Pipeline
    from lockstep.worker.pipeline_noise import SampleNoise
    from lockstep.worker.weights import list_weights

    model = Pipeline(builders.wan(), SampleNoise(0, torch.bfloat16))
    dtypes = {name: each.dtype for each in list_weights(model, torch.bfloat16) for name in each.names}
    assert dtypes["transformer.blocks.0.norm2.weight"] == torch.float32
    assert dtypes["transformer.proj_out.weight"] == torch.bfloat16
    # `norm1` is among the denoiser's float32 modules, but this is the VAE's.
    assert dtypes["vae.decoder.mid_block.resnets.0.norm1.gamma"] == torch.bfloat16


def test_the_warm_up_request_has_other_noise():
    from lockstep.worker.pipeline_noise import SampleNoise

    class Noisy:
        def __call__(self, generator=None):
            return torch.randn(4, generator=generator)

    noise = SampleNoise(0, torch.float32)
    noise.install(Noisy)
    drawn = []
    for seed in (None, 0, 1):
        noise.begin([0], seed)
        drawn.append(Noisy()().tolist())
    assert drawn[0] == drawn[1] != drawn[2]


def test_planned_arguments_that_a_pipeline_omits_are_none(builders):
    from lockstep.worker.pipeline import _with_planned_arguments

    notes = []
    # The plan names these two, `img_ids` and `txt_ids`.
    given = ("hidden_states", "encoder_hidden_states")
    found = _with_planned_arguments(notes, builders.flux().transformer, given, {"img_ids": 1})
    assert found == (given, {"img_ids": 1, "txt_ids": None})
    assert notes == ["FluxTransformer2DModel.forward: txt_ids=None added"]
