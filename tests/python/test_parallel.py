"""Tensor parallelism. Starting ranks is slow, so each job runs all of parallel_rank.py."""

import os
from pathlib import Path

import pytest
import torch

import onchip
import onchip.parallel
from checkpoints import FORMATS, LINEARS, UP, Model, gguf_model, refusal, write_gguf
from layers import assert_equal
from models import transformers
from onchip._checkpoint import open_checkpoint
from onchip._checkpoint.shares import read_share
from onchip.transformers import _configs, _splitting
from parallel_rank import CHECKS
from ranks import torchrun

# One GPU serves several ranks under gloo, but only one under NCCL.
JOBS = ["cpu-gloo-2", "cpu-gloo-4", "cuda-gloo-2", "cuda-nccl-1"]
DOWN = "model.layers.1.mlp.down_proj"


def write_small_models(folder):
    for format in "gptq_v2", "awq", "dense":
        Model.random(format).write(folder / format)
    sizes = {"hidden_size": 128, "intermediate_size": 200, "num_hidden_layers": 1, "vocab_size": 96}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 1}
    families = {"qwen2": {}, "gemma3_text": {"head_dim": 64, "sliding_window": 8}}
    torch.manual_seed(0)
    for family, others in families.items():
        config = transformers.AutoConfig.for_model(family, **sizes, **others)
        model = transformers.AutoModelForCausalLM.from_config(config)
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.normal_(parameter)
        onchip.torch.quantize_(model, 64).save_pretrained(folder / family.removesuffix("_text"))


@pytest.fixture(scope="module", params=JOBS)
def job(request, tmp_path_factory, child_environment):
    """The ranks' folder, their number, and how the job ended."""
    device, backend, count = request.param.split("-")
    if device == "cuda":
        device = request.getfixturevalue("gpu").device
    real = [request.getfixturevalue("produced")] if os.environ.get("ONCHIP_TEST_PRODUCED") else []
    write_small_models(folder := tmp_path_factory.mktemp("job"))
    script = Path(__file__).with_name("parallel_rank.py")
    done = torchrun(count, script, folder, device, backend, *real, environment=child_environment)
    return folder, int(count), done


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", CHECKS)
def test_every_rank_passes(job, name, request):
    if name == "real_checkpoints":
        request.getfixturevalue("produced")
    folder, count, done = job
    if not all((folder / f"{rank}.{name}").exists() for rank in range(count)):
        pytest.fail(f"this check or an earlier one failed:\n{done.stdout}", pytrace=False)


def test_a_rank_that_dies_ends_the_job_with_errors(job):
    folder, count, done = job
    assert done.returncode != 0
    assert "exitcode  : 3" in done.stdout
    assert len(list(folder.glob("*.raised"))) == count - 1


def entries_of(folder):
    return {entry.name: entry for entry in open_checkpoint(folder, None, True).entries}


def values_of(share):
    return share if torch.is_tensor(share) else onchip.Weight(share, -1, True).dequantize()


@pytest.mark.parametrize("format", [*FORMATS, "dense"])
@pytest.mark.parametrize("inputs", [range(512), range(128, 384), range(192, 328), range(8, 16)])
def test_only_the_codes_of_a_share_are_read(tmp_path, format, inputs):
    model = Model.random(format)
    entry = entries_of(model.write(tmp_path))[f"{DOWN}.weight"]
    converted = []
    with pytest.MonkeyPatch.context() as patch:
        on_host = onchip._formats.on_host
        patch.setattr(onchip._formats, "on_host", lambda x: converted.append(x) or on_host(x))
        share = read_share(entry, LINEARS[DOWN], range(64, 136), inputs)
    assert_equal(values_of(share), model.dense[entry.name][64:136, inputs.start : inputs.stop])
    if format != "dense":  # the codes come first, as a view of the file
        assert converted[0].nbytes == 72 * len(inputs) // 2
        assert converted[0].untyped_storage().nbytes() >= 256 * 512 // 2


@pytest.mark.parametrize(("heads", "kv_heads"), [(9, 3), (64, 8), (14, 2), (12, 12), (8, 1)])
def test_each_head_goes_to_one_rank_with_its_keys(heads, kv_heads):
    for count in range(1, heads + 1):
        shares = [_splitting.heads_of(rank, count, heads, kv_heads) for rank in range(count)]
        assert [head for own, _ in shares for head in own] == list(range(heads))
        for own, keys in shares:
            assert len(own) >= len(keys) > 0
            local = [keys[place * len(keys) // len(own)] for place in range(len(own))]
            assert local == [head * kv_heads // heads for head in own]


def read_shares(path, count=2):
    config, _, entries = _configs.describe(open_checkpoint(path, None, True))
    return [entry.load() for entry in _splitting.split(config, entries, 0, count).values()]


@pytest.mark.parametrize("format", ["gptq", "awq", "compressed", "dense"])
def test_a_wrong_shape_is_noticed_outside_the_share_too(tmp_path, format):
    (model := Model.random(format)).put(UP, shape=(640, 256))
    with refusal(UP, "but the config's model needs"):
        read_shares(model.write(tmp_path))


def test_what_cannot_be_split_is_refused(tmp_path):
    model = Model.random()
    with pytest.raises(ValueError, match=r"5 ranks.*use at most 4"):
        read_shares(model.write(tmp_path), 5)
    model.config["model_type"] = "olmo2"
    with pytest.raises(ValueError, match="type is 'olmo2'"):
        read_shares(model.write(tmp_path))
    with refusal("Q4_0 layers cannot be read in shares"):
        read_shares(write_gguf(tmp_path / "model.gguf", gguf_model(["Q4_0"])[0]))


def test_a_process_group_is_needed():
    with pytest.raises(RuntimeError, match="init_process_group"):
        onchip.parallel.RowParallelLinear(onchip.quantize(torch.ones(8, 8)))
