"""The manual's examples run, and its signatures, commands and links are right."""

import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import onchip
import onchip.torch
from decoders import SIZES, write_model
from models import transformers
from onchip import cli

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.S | re.M)
HIDDEN = SIZES["hidden_size"]


def blocks(language, pages=PAGES):
    found = (block for page in pages for block in FENCED.findall(page.read_text()))
    return [text for kind, text in found if kind == language]


def examples(page):
    return blocks("python", [ROOT / page])


def run(source, device="cpu", **names):
    names = {"onchip": onchip, "torch": torch, **names}
    with torch.no_grad():
        exec(source.replace('"cuda"', repr(device)), names)
    return names


def randn(*shape, device="cpu"):
    return torch.randn(shape, device=device).half()


@pytest.fixture
def dense(tmp_path, monkeypatch):
    """And the same model in 4 bits, at the path that the examples name."""
    monkeypatch.chdir(tmp_path)
    model = write_model("dense")
    onchip.from_pretrained("dense", quantize=True).save_pretrained("path/to/model")
    return model


def test_every_python_example_has_a_test_below():
    counts = {page.stem: len(examples(page)) for page in PAGES if examples(page)}
    once = dict.fromkeys(["README", "checkpoints", "parallel", "tenstorrent"], 1)
    assert counts == once | {"decoder": 2, "integrations": 4}


def test_readme():
    assert run(*examples("README.md"))["y"].shape == (1, 4096)


def test_checkpoints(dense):
    x = torch.randn(3, HIDDEN)
    y = run(*examples("docs/checkpoints.md"), x=x)["y"]
    torch.testing.assert_close(y, dense.model.layers[0].mlp.up_proj(x), rtol=1e-4, atol=1e-4)


def test_decoder(real_model, capsys):
    run(examples("docs/decoder.md")[0])
    assert all(map(str.isdigit, capsys.readouterr().out.splitlines() or [""]))


def test_fusions(device):
    def weight(n, k):
        return onchip.quantize(randn(n, k, device=device) / k**0.5)

    names = {"w_qkv": weight(96, 64), "w_o": weight(64, 32)}
    names |= {"w_gate_up": weight(128, 64), "w_down": weight(64, 64)}
    names |= {name: randn(64, device=device) for name in ("attention_norm", "mlp_norm")}
    names |= {name: randn(1, 2, 16, 16, device=device) for name in ("k_pages", "v_pages")}
    one = torch.ones(1, dtype=torch.int32, device=device)
    names |= {"table": one[None] - 1, "lengths": one, "inv_freq": randn(8, device=device).float()}
    x = randn(1, 1, 64, device=device)
    before = x.clone()
    names = run(examples("docs/decoder.md")[1], x=x, **names)
    assert torch.equal(names["attended"].flatten(), names["v_pages"][0, :, 0].flatten())
    assert x.isfinite().all()
    assert not torch.equal(x, before)


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
def test_integrations(dense, device):
    loading, attention, modules, sdpa = examples("docs/integrations.md")
    ids = torch.tensor([[1, 2, 3]])
    model = run(loading, device, ids=ids.to(device))["model"]
    assert isinstance(model.model.layers[0].mlp.up_proj, onchip.torch.Linear)
    model = run(attention, AutoModel=transformers.AutoModel, name="dense", ids=ids)["model"]
    assert model.config._attn_implementation == "onchip"
    names = run(modules, model=dense, weight=onchip.quantize(randn(8, 32)))
    assert names["layer"](randn(32)).shape == (8,)
    assert isinstance(dense.model.layers[0].mlp.up_proj, onchip.torch.Linear)
    key = randn(1, 2, 5, 16, device=device)
    names = run(sdpa, query=randn(1, 4, 5, 16, device=device), key=key, value=key)
    assert torch.equal(names["out"][0, 0, 0], key[0, 0, 0])


def test_parallel(dense, gpu, child_environment):
    (source,) = examples("docs/parallel.md")
    Path("script.py").write_text(f"import os, torch, onchip\npath = 'path/to/model'\n{source}")
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "script.py"]
    subprocess.run(command, env=child_environment, check=True)


def test_tenstorrent(monkeypatch):
    if "ONCHIP_METALIUM" not in os.environ:
        pytest.skip("ONCHIP_METALIUM is not set")
    monkeypatch.setenv("ONCHIP_TENSTORRENT_SIMULATOR", "wormhole:wolfpine")
    x = torch.ones(1, 32, dtype=torch.bfloat16)
    w, q = onchip.quantize(x), x[None, None]
    names = run(*examples("docs/tenstorrent.md"), x=x, w=w, q=q, k=q)
    np.testing.assert_allclose([names["p"].item(), names["y"].item()], [1, 32], rtol=1e-2)


C_NAMES = """
#include <onchip/decoder.h>
#include <stdlib.h>
#define cudaMalloc(pointer, size) (*(pointer) = malloc(size))
onchip_tensor qweight, qzeros, scales, g_idx, x, q, k, out, prompts, table, lengths, next;
onchip_tensor next_as_a_column;
onchip_stream stream;
onchip_model model;
onchip_decoder* decoder;
int64_t page_bytes, batch, prompt_tokens, num_pages, count;
"""


@pytest.mark.parametrize("source", blocks("c"), ids=lambda source: source.split()[0][:24])
def test_c_examples_compile(source):
    command = ["cc", "-fsyntax-only", "-Wall", "-Werror", "-I", ROOT / "include", "-xc", "-"]
    subprocess.run(
        command, input=f"{C_NAMES}void example(void) {{{source}}}", text=True, check=True
    )


def test_commands_parse():
    lines = [line for block in blocks("sh") for line in block.splitlines()]
    lines += [span for page in PAGES for span in re.findall(r"`([^`]* --[^`]*)`", page.read_text())]
    commands = [
        shlex.split(line.replace("KxN", "8x8").replace("SUITE", "linear"), comments=True)
        for line in lines
        if line.startswith("onchip ")
    ]
    assert len(commands) > 5
    for command in commands:
        if not any(word.startswith("[") for word in command):
            cli._parser().parse_args(command[1:])


def test_signatures_are_the_functions_own():
    pattern = r"^(onchip\.[\w.]+)\((.*?)\)(?: +#.*?)?$"
    found = [each for text in blocks("") for each in re.findall(pattern, text, re.S | re.M)]
    assert len(found) > 10
    for name, arguments in found:
        stated = inspect.signature(
            eval(f"lambda {arguments.removesuffix(', ...')}: 0".replace("\n", ""))
        ).parameters
        actual = inspect.signature(eval(name)).parameters
        assert list(stated) == [each for each in actual if each in stated]
        for each in stated.values():
            assert (each.kind, each.default) == (actual[each.name].kind, actual[each.name].default)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in titles]
