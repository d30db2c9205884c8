"""`lockstep init -- COMMAND` writes cases that run as they are."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import yaml
from safetensors.torch import load_file

# Characters that are special in YAML, in a case's variables and in a command's placeholders.
TEXT = 'a "b" #${C} {seed} [d,e]'

NETS = """
import torch
import torch.nn.functional as F
from torch import nn

class Net(nn.Module):
    def __init__(self, width, heads, leaks=False, label=""):
        super().__init__()
        self.heads, self.leaks = heads, leaks
        self.embed = nn.Embedding(50, width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, 4)

    def forward(self, ids, mask, timestep, positions, extra, scale=1.0):
        x = self.embed(ids) + (timestep / 1000)[:, None, None] + positions[:, :1] + extra["images"][0]
        x = x + x.mean(0) if self.leaks else x + x
        q, k, v = (t.unflatten(-1, (self.heads, -1)).transpose(1, 2) for t in self.qkv(x).chunk(3, -1))
        mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        return self.out(mixed.transpose(1, 2).flatten(2)) * scale

class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0]
"""

PLAIN = """
import sys
import torch
from package.nets import Net, Tokens

print("model: the script's own output")
torch.manual_seed(0)
count = int(sys.argv[1])
Tokens()(torch.randn(5, 8))
Tokens()(torch.randn(5, 2, 8))
mask = torch.arange(6) < torch.tensor([6, 3, 4])[:count, None]
positions, extra = torch.arange(18.0).view(6, 3) / 7, {"images": [torch.rand(count, 6, 16), None]}
net = Net(16, 2, count == 1, label=sys.argv[2])
ids = torch.arange(6 * count).view(-1, 6)
for timestep in (999.0, 500.0):
    result = net(ids, mask, torch.full([count], timestep), positions, extra, 1e-5)
    torch.nn.MSELoss()(result, result)
"""

FLUX = """
import torch
from diffusers import AutoencoderKL, FluxTransformer2DModel as Flux

model = Flux(1, 4, num_layers=1, num_single_layers=1, attention_head_dim=16, num_attention_heads=2,
             joint_attention_dim=32, pooled_projection_dim=32, axes_dims_rope=(4, 4, 8))
model.save_pretrained("pipe/transformer")
model = Flux.from_pretrained("pipe", subfolder="transformer")
ids = torch.cartesian_prod(torch.zeros(1), torch.arange(4.0), torch.arange(4.0))
text, pooled = torch.rand(1, 7, 32), torch.rand(1, 32)
model(torch.randn(1, 16, 4), text, pooled, torch.tensor([0.5]), ids, torch.zeros(7, 3))
AutoencoderKL(block_out_channels=(32,)).decode(torch.randn(1, 4, 4, 4))
"""

LLAMA = """
import torch
from transformers import LlamaConfig, LlamaForCausalLM

config = LlamaConfig(vocab_size=64, hidden_size=32, intermediate_size=48, num_hidden_layers=1,
                     num_attention_heads=4)
LlamaForCausalLM(config).generate(torch.tensor([[1, 5, 9, 33, 7]]), max_new_tokens=2)
"""

SHARDED = """
import argparse, os, sys
import torch
import torch.distributed as dist

class Net(torch.nn.Linear):
    def forward(self, x):
        total = x.sum(0)
        dist.all_reduce(total)
        return super().forward(x + total)

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=7)
parser.add_argument("--sp-size", type=int)
parser.add_argument("--prompt")
args = parser.parse_args()
dist.init_process_group("nccl")
assert (args.sp_size, args.prompt) == (dist.get_world_size(), open("prompt.txt").read())
torch.manual_seed(args.seed)
Net(8, 8)(torch.randn(4, 8).chunk(args.sp_size)[dist.get_rank()])
dist.destroy_process_group()
"""

SMALL = """
import argparse, copy
import torch

class Net(torch.nn.Module):
    def __init__(self, *sizes, activation=None):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x) * scale

{}
"""
GUARD = "if __name__ == '__main__': "
FLAGS = """
parser = argparse.ArgumentParser()
parser.add_argument("--dtype", default="bfloat16", choices=["float32", "bfloat16"])
parser.parse_args()
"""
# By a part of the reason: the end of the script.
FALLBACKS = {
    "runs when it is imported": f"{FLAGS}scale = 1; Net()(torch.ones(2, 4))",
    "object of type ReLU": f"scale = 1\n{GUARD}Net(activation=torch.nn.ReLU())(torch.ones(2, 4))",
    "changes its Net": f"scale = 1\n{GUARD}n = Net(); n.layer = torch.nn.Linear(4, 2); n(torch.ones(2, 4))",
    "copied or unpickled": f"scale = 1\n{GUARD}copy.deepcopy(Net())(torch.ones(2, 4))",
    "'scale' is not defined": f"{GUARD}scale = 1; Net()(torch.ones(2, 4))",
}

COMMANDS = {
    "plain": ["--", "python", "plain.py", 3, TEXT],
    "leak": ["--", "python", "plain.py", 1, ""],
    "tokens": ["--model", "Tokens", "--", "python", "-m", "plain", 1, ""],
    "sequence-first": ["--model", "Tokens_2", "--", sys.executable, "plain.py", 1, ""],
    "flux": ["--", "python", "flux.py"],
    "llama": ["--", "python", "llama.py"],
    "sharded": ["--", "torchrun", "--nproc_per_node", 2, "sharded.py", "--sp-size=2", "--prompt", TEXT],
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("init") / TEXT
    (folder / "package").mkdir(parents=True)
    files = {"package/nets.py": NETS, "plain.py": PLAIN, "flux.py": FLUX, "llama.py": LLAMA}
    files |= {"sharded.py": SHARDED, "prompt.txt": TEXT, "plain-inputs.safetensors": "the user's"}
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def written(lockstep, project, tmp_path_factory):
    """The folder of the cases, which is not the one that they were written in."""
    folder = tmp_path_factory.mktemp("cases")

    def write(name):
        result = lockstep("init", "--out", f"{name}.yaml", *COMMANDS[name], cwd=project)
        assert (result.code, result.stdout) == (0, ""), result.stderr
        (project / f"{name}.yaml").rename(folder / f"{name}.yaml")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, COMMANDS))
    return folder


def read(folder, name):
    return yaml.safe_load((folder / f"{name}.yaml").read_text())


def test_the_cases_run_and_find_a_leak_between_samples(written, run_case):
    globs = [
        "plain/*batch=2",
        "leak/*float32*",
        "*float32,batch=2,*=2*",
        "sharded/*",
        "tokens/*float32*math*",
    ]
    run = run_case(written, *(word for glob in globs for word in ("--only", glob)))
    failed = {name: status for name, status in run.statuses.items() if status != "pass"}
    assert failed == {"leak/seed=0,dtype=float32,batch=2": "diverged"}, run.output
    assert run.one(case="plain", dtype="bfloat16", batch=2)
    assert run.one(case="flux", batch=2, layout={"ulysses": 2, "options": {"ulysses_anything": True}})
    assert run.one(case="llama", batch=2, layout={"tp": 2})
    assert run.one(case="sharded", seed=7, layout={"sp": 2})
    assert "without a seed" not in (written / "sharded.yaml").read_text()


def test_a_class_case_has_the_real_arguments(written, project):
    case = read(written, "plain")
    assert case["model"]["python"] == "package.nets:Net"
    assert case["model"]["config"] == {"width": 16, "heads": 2, "leaks": False, "label": TEXT}
    inputs = case["inputs"]
    assert list(inputs) == ["ids", "mask", "timestep", "positions", "extra.images", "scale"]
    assert [sum(each["values"]) for each in inputs["mask"]["per_sample"]] == [6, 3, 4]
    assert (inputs["timestep"], inputs["scale"]) == ({"shape": ["batch"], "fill": 999}, 1e-5)
    # Its last axis has the size of the batch by chance.
    assert inputs["positions"]["shape"] == [6, 3]
    stored = load_file(project / "plain-inputs-2.safetensors")
    assert torch.equal(stored["positions"], torch.arange(18.0).view(6, 3) / 7)
    assert (project / "plain-inputs.safetensors").read_text() == "the user's"
    assert "also called Tokens, Tokens_2, MSELoss" in (written / "plain.yaml").read_text()


def test_tokens_are_no_batch(written):
    assert read(written, "tokens")["inputs"]["x"]["shape"] == [5, 8]
    assert "batch" not in read(written, "tokens")["matrix"]
    assert read(written, "sequence-first")["inputs"]["x"]["shape"] == [5, "batch", 8]


def test_a_pretrained_model_keeps_its_folder(written):
    model = read(written, "flux")["model"]
    assert model["python"] == "diffusers:FluxTransformer2DModel"
    assert model["weights"].endswith("/pipe/transformer")


@pytest.mark.parametrize("reason", FALLBACKS)
def test_a_model_that_a_case_cannot_build_gets_a_command(lockstep, tmp_path, reason):
    (tmp_path / "small.py").write_text(SMALL.format(FALLBACKS[reason]))
    result = lockstep("init", "--", "python", "small.py", cwd=tmp_path)
    assert reason in result.stdout.replace("\n#", ""), result.output
    assert "without a seed" in result.stdout
    case = yaml.safe_load(result.stdout)
    if "argparse" in FALLBACKS[reason]:
        assert case["model"]["command"] == ["python", "small.py", "--dtype", "{dtype}"]
        assert (case["matrix"]["dtype"], case["check"]) == (["float32", "bfloat16"], {"noise": "jitter"})
    (tmp_path / "case.yaml").write_text(result.stdout)
    assert json.loads(lockstep("plan", tmp_path / "case.yaml", "--json").stdout)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--", "python", "-c", "print(1)"], "the script called no module"),
        (["--", "python", "-c", "1 / 0"], "the script failed: ZeroDivisionError"),
        (["--", "python", "-c", "exit(5)"], "the script exited with status 5"),
        (["--", "./missing.sh"], "cannot start './missing.sh'"),
        (["--", "mpirun", "python", "infer.py"], "lockstep starts the ranks itself"),
        (["--", "torchrun", "--standalone"], "names no script"),
        (["--"], "give a family"),
        (["--command", "flux2"], "apply only to a script"),
        (["--out", "mine.yaml", "--", "python", "-c", "1"], "mine.yaml exists already"),
        (["--out", "mine.yaml", "flux2"], "mine.yaml exists already"),
    ],
)
def test_bad_input_gets_one_message_and_no_case(lockstep, tmp_path, words, message):
    (tmp_path / "mine.yaml").write_text("mine")
    result = lockstep("init", *words, cwd=tmp_path)
    assert (result.code, result.stdout) == (2, "")
    assert result.stderr.count("lockstep: error: ") == 1
    assert message in result.stderr
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"mine.yaml": "mine"}


def test_a_family_may_follow_dashes_and_go_to_a_file(lockstep, tmp_path):
    assert lockstep("init", "--out", tmp_path / "case.yaml", "--", "flux2").code == 0
    assert (tmp_path / "case.yaml").read_text() == lockstep("init", "flux2").stdout
