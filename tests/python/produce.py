"""Has the real producers quantize a small model, for test_producers.py. Needs the network.

Each checkpoint NAME gets a NAME.npz with the logits of a dense model that holds the producer's own
dequantized weights. The producers are installed in a folder that is then removed.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from checkpoints import gguf_name, rotary_pairs, write_gguf
from models import dense_model, logits_of, transformers

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCRIPTS = Path(__file__).parents[1] / "producers"
FOLDERS = ["gptq", "gptq_act_order", "awq", "compressed", "compressed_mixed"]
GGUF_TYPES = ["Q4_0", "Q4_1", "Q4_K_M"]
IDS = torch.randint(3, 512, (2, 48), generator=torch.Generator().manual_seed(0))


def run(*command, cwd=None):
    subprocess.run([str(each) for each in command], cwd=cwd, check=True)


def write_source(folder, whole):
    """Returns the dense model. Unless `whole`, it has two layers and 512 tokens."""
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    if not whole:
        model.model.layers = model.model.layers[:2]
        model.config.num_hidden_layers = 2
        model.resize_token_embeddings(512)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)
    return model


def with_python_producers(source, work, out):
    uv, python = (sys.executable, "-m", "uv"), work / "venv/bin/python"
    run(*uv, "venv", "--quiet", "--python", sys.executable, work / "venv")
    run(*uv, "pip", "install", "--quiet", "--python", python, "-r", SCRIPTS / "requirements.txt")
    for script in "with_gptqmodel.py", "with_llm_compressor.py":
        run(python, SCRIPTS / script, source, work, cwd=work)
    for name in FOLDERS:
        shutil.copytree(work / name, out / name, ignore=shutil.ignore_patterns("tokenizer*"))
        yield name, load_file(work / f"{name}.safetensors")


def with_llama_cpp(model, work, out):
    """Makes nothing unless llama-quantize, or micromamba to install it, is on PATH."""
    import gguf

    program = shutil.which("llama-quantize")
    if program is None and shutil.which("micromamba"):
        run("micromamba", "create", "-qyp", work / "llama", "-c", "conda-forge", "llama.cpp=*=cpu*")
        program = work / "llama/bin/llama-quantize"
    if program is None:
        return
    tensors = {name: each.detach().float().numpy() for name, each in model.named_parameters()}
    config = model.config.to_dict() | model.config.rope_parameters
    source = write_gguf(work / "dense.gguf", tensors, config)
    for kind in GGUF_TYPES:
        run(program, source, out / f"{kind}.gguf", kind)
        stored = {each.name: each for each in gguf.GGUFReader(out / f"{kind}.gguf").tensors}
        for name in tensors:
            tensor = stored[gguf_name(name)]
            rows = gguf.dequantize(tensor.data, tensor.tensor_type)
            order = rotary_pairs(name, np.arange(len(rows)), model.config.head_dim)
            tensors[name] = rows[np.argsort(order)]
        yield f"{kind}.gguf", tensors


def produce(folder, whole=False):
    """`folder` appears only once it is complete."""
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        (out := work / "out").mkdir()
        model = write_source(source := work / "source", whole)
        config = json.loads((source / "config.json").read_text())
        for made in with_python_producers(source, work, out), with_llama_cpp(model, work, out):
            for name, tensors in made:
                logits = {
                    dtype: logits_of(dense_model(config, tensors).to(getattr(torch, dtype)), IDS)
                    for dtype in ("float32", "float16", "bfloat16")
                }
                np.savez(
                    out / f"{name}.npz", **{key: np.float32(each) for key, each in logits.items()}
                )
        shutil.move(out, folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one; name it in ONCHIP_TEST_PRODUCED")
    parser.add_argument("--whole", action="store_true", help="all 30 layers and all tokens")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists")
    produce(arguments.folder, arguments.whole)
