"""`onchip generate` and `onchip bench decode`."""

import json
import os
import re
import subprocess
import sys

import pytest
import tokenizers

import onchip
from checkpoints import Model
from onchip._chat import Chat
from onchip.bench import timing
from onchip.cli import main

TEMPLATE = """{{ bos_token }}
{% for message in messages %}
  {{ {"system": "w7", "user": "w8"}[message.role] }} {{ message.content }}
{% endfor %}
{% if add_generation_prompt %}w9{% endif %}"""


@pytest.fixture
def folder(tmp_path):
    """Token i is the word wi. The tokenizer itself starts a text with w1."""
    Model.random("dense").write(tmp_path)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{i}": i for i in range(96)}, "w0")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("w1 $A", None, [("w1", 1)])
    tokenizer.enable_truncation(4)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    config = {"bos_token": {"content": "w2"}, "chat_template": TEMPLATE}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    return tmp_path


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ([], [2, 8, 20, 21, 9]),
        (["--system", "w30"], [2, 7, 30, 8, 20, 21, 9]),
        (["--raw"], [1, 20, 21]),
    ],
)
def test_generate_prints_the_decoders_tokens(folder, capsys, device, options, ids):
    sampling = ["--max-new-tokens", "8", "--temperature", "3", "--top-k", "30", "--seed", "5"]
    assert main(["generate", str(folder), "w20 w21", "--device", device, *sampling, *options]) == 0
    text, notes = capsys.readouterr()
    tokens = onchip.Decoder(folder, device=device).generate(ids, 8, 3.0, top_k=30, seed=5)
    assert text == " " * ("--raw" in options) + " ".join(f"w{token}" for token in tokens) + "\n"
    assert "Quantized 14 dense layers to 4 bits" in notes
    assert re.search(rf"{len(ids)} prompt tokens at .* 8 new tokens at [\d.]+ tokens/s", notes)


def test_generate_stops_at_the_tokenizers_end_token_too(folder, capsys):
    tokens = list(onchip.Decoder(folder).generate([1, 3], 8, 3.0, seed=5))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": f"w{tokens[1]}"}))
    assert main(["generate", str(folder), "w3", "--temperature", "3", "--seed", "5"]) == 0
    assert capsys.readouterr().out.split() == [f"w{token}" for token in tokens[:2]]


def test_generate_needs_neither_pytorch_nor_transformers(folder, child_environment):
    source = (
        "import sys; sys.modules.update(torch=None, transformers=None);"
        "from onchip.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-c", source, "generate", folder, "w3", "--dtype", "bfloat16"]
    assert subprocess.check_output(command, env=child_environment, text=True).startswith("w")


def test_generate_ends_quietly_when_its_reader_has_gone(folder, child_environment):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "onchip", "generate", folder, "w3"]
    with open(writer) as pipe:
        result = subprocess.run(command, env=child_environment, stdout=pipe, stderr=subprocess.PIPE)
    assert result.returncode == 141
    assert b"pipe" not in result.stderr


def test_generate_ends_quietly_at_ctrl_c(folder, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(onchip.Decoder, "generate", interrupt)
    assert main(["generate", str(folder), "w3"]) == 130


def test_a_prompt_must_be_utf_8(folder, capsys):
    assert main(["generate", str(folder), os.fsdecode(b"caf\xe9")]) == 1
    assert "the prompt has bytes that are not UTF-8" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('no such role') }}", "no such role"),
        ("{% if %}", "its chat template failed"),
        ("w3 " * 129, "129 tokens; pass from 1 to 128"),
    ],
)
def test_a_template_runs_in_a_sandbox_and_fails_clearly(folder, capsys, template, message):
    (folder / "chat_template.jinja").write_text(template)
    assert main(["generate", str(folder), "w3"]) == 1
    text, notes = capsys.readouterr()
    assert not text
    assert message in notes


def test_a_template_with_a_generation_block_and_tokens_from_the_older_file(folder):
    template = "{{ bos_token }} {% generation %}w5{% endgeneration %} {{ eos_token }}"
    (folder / "chat_template.jinja").write_text(template)
    (folder / "special_tokens_map.json").write_text(json.dumps({"eos_token": {"content": "w6"}}))
    assert Chat(str(folder), None).encode_turn("w3", None) == [2, 5, 6]


def test_a_model_without_a_template_or_a_tokenizer(folder, capsys):
    (folder / "tokenizer_config.json").unlink()
    assert main(["generate", str(folder), "w3", "--max-new-tokens", "1"]) == 0
    assert "no chat template" in capsys.readouterr().err
    (folder / "other").mkdir()
    (folder / "tokenizer.json").rename(folder / "other/tokenizer.json")
    assert main(["generate", str(folder), "w3"]) == 1
    assert "--tokenizer" in capsys.readouterr().err
    assert main(["generate", str(folder), "w3", "--tokenizer", str(folder / "other")]) == 0


@pytest.mark.parametrize(
    ("before", "ids", "pieces"),
    [
        ([], [256, 0xE4, 0xB8, 0x96, 256], ["a", "世", " a"]),
        ([256], [256], [" a"]),
        ([], [10, 0xF0, 256], ["\n", "\ufffd a"]),
        ([], [256, 0xEF, 0xBF, 0xBD], ["a", "\ufffd"]),
        ([], [10, 0xE4], ["\n", "\ufffd"]),
    ],
)
def test_text_streams_from_a_tokenizer_like_mistrals(tmp_path, before, ids, pieces):
    vocabulary = {f"<0x{i:02X}>": i for i in range(256)} | {"▁a": 256}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    steps = tokenizers.decoders
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert list(filter(None, Chat(str(tmp_path), None).pieces(ids, before))) == pieces


def test_a_real_template_and_characters_that_span_tokens(real_model):
    transformers = pytest.importorskip("transformers")
    chat, text = Chat(real_model, None), "Grüße, 世界 🦀"
    expected = transformers.AutoTokenizer.from_pretrained(real_model).apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, return_dict=False
    )
    assert chat.encode_turn(text, None) == expected
    assert "".join(chat.pieces(chat.encode(text))) == text


def test_bench_decode_checks_and_then_times(tmp_path, monkeypatch, capsys, device):
    monkeypatch.setattr(timing, "read_bytes_per_us", lambda device: 1e4)
    command = ["bench", "decode", "--model", "SmolLM2-135M", "--layers", "2", "--context", "70"]
    command += ["--device", device]
    files = ["--json", str(tmp_path / "rows.json"), "--plot", str(tmp_path / "plot.svg")]
    assert main([*command, "--batch", "3", *files]) == 0
    (row,) = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert (row["batch"], row["layers"]) == (3, 2)
    assert row["us"] > 0
    assert row["head_limit_us"] == pytest.approx(49152 * 576 * 2 / 1e4)
    assert row["step_ratio"] == pytest.approx(row["step_us"] / (2 * row["us"] + row["head_us"]))
    assert row["tokens_per_s"] == pytest.approx(3e6 / row["step_us"])
    assert "SmolLM2-135M" in (tmp_path / "plot.svg").read_text()

    right = onchip.reference.output_head
    monkeypatch.setattr(onchip.reference, "output_head", lambda *a, **k: right(*a, **k) * 1.01)
    assert main(command) == 1
    assert "onchip is wrong" in capsys.readouterr().err
