"""The Tenstorrent back end's refusals, its runner and its commands."""

import dataclasses
import json
import multiprocessing
import signal
import subprocess
import sys
import time

import ml_dtypes
import numpy as np
import pytest

import onchip
from backends import CHIPS, Tenstorrent
from layers import Layer, assert_equal
from onchip import _core, _devices
from onchip.cli import main

Q = np.ones((1, 2, 3, 8), ml_dtypes.bfloat16)
COMPILED = "the kernels compile, but no simulator"


@pytest.fixture
def no_metalium(monkeypatch):
    monkeypatch.delenv("ONCHIP_METALIUM", raising=False)


@pytest.fixture
def compiler():
    return Tenstorrent(simulator="wormhole:none")


def test_without_metalium_calls_say_what_to_install(no_metalium, capsys):
    with pytest.raises(RuntimeError, match="tools/install-metalium"):
        onchip.softmax(Q, device="tenstorrent")
    with pytest.raises(RuntimeError, match="tools/install-metalium"):
        Layer.random(128, 32).weight("tenstorrent")
    assert main(["check", "--device", "tenstorrent"]) == 1
    assert "tools/install-metalium" in capsys.readouterr().err


def repeated(*shape):
    return np.broadcast_to(Q[0, 0, 0, 0], shape)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"device": "cuda"}, "device is 'cuda'; pass 'tenstorrent'"),
        ({"q": Q.astype("f2"), "k": Q.astype("f2")}, "q is float16; pass bfloat16"),
        ({"mask": np.zeros(3)}, "mask is float64"),
        ({"q": repeated(1, 2, 3, 257), "k": repeated(1, 2, 3, 257)}, "dim 257.*up to 256"),
    ],
)
def test_limits_are_refused_before_a_chip_is_sought(no_metalium, arguments, message):
    arguments = {"q": Q, "k": Q, "device": "tenstorrent", **arguments}
    out = np.zeros((1, 2, 3, 3), arguments["q"].dtype)
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
        onchip.attention_probs(**arguments, out=out)
    assert_equal(out, 0)


def test_arrays_of_4_gib_in_tiles_are_refused(no_metalium):
    with pytest.raises(RuntimeError, match=r"x takes 2097152 tiles.*4 GiB"):
        onchip.softmax(repeated(2**26), device="tenstorrent")  # padded to 32 rows
    with pytest.raises(RuntimeError, match=r"mask takes 1048576 tiles.*4 GiB"):
        onchip.softmax(repeated(2**25), mask=np.ones(1, bool), device="tenstorrent")
    with pytest.raises(RuntimeError, match=r"out takes 2097152 tiles.*4 GiB"):
        onchip.attention_probs(*[repeated(1, 2, 2**15, 8)] * 2, device="tenstorrent")


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "cannot start .*onchip-runner.*install-metalium"),
        ("echo a library is missing", "has ended; its last words: a library is missing"),
        ("printf 9999 >&3", "another version of onchip"),
    ],
)
def test_a_broken_installation_is_named(tmp_path, monkeypatch, script, message):
    (tmp_path / "bin").mkdir()
    if script:
        (tmp_path / "bin/onchip-runner").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin/onchip-runner").chmod(0o755)
    monkeypatch.setenv("ONCHIP_METALIUM", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with pytest.raises(RuntimeError, match=message):
        onchip.softmax(Q, device="tenstorrent")
    assert [path.name for path in tmp_path.iterdir()] == ["bin"]


@pytest.mark.parametrize("name", CHIPS)
def test_every_kernel_compiles_and_the_planner_knows_the_chip(name):
    chip = Tenstorrent(simulator=f"{name}:none")
    out = np.zeros_like(Q)
    with pytest.raises(RuntimeError, match=COMPILED):
        chip.softmax(Q, out=out)
    with pytest.raises(RuntimeError, match=COMPILED):
        chip.attention_probs(Q, Q)
    with pytest.raises(RuntimeError, match=COMPILED):
        chip.linear(Q, Layer.random(8, 8).weight(), out=out)
    assert_equal(out, 0)
    planned = _core.tenstorrent_capacity(name.title(), 128)
    with chip.chosen():
        found = _core.device_name(_devices.TENSTORRENT)
    assert "{grid_cols}x{grid_rows} cores with {free_l1_bytes} free".format(**planned) in found


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": "9x8"}, "GRID is '9x8'.* to 8x8"),
        ({"grid": "2 by 2"}, "GRID is '2 by 2'"),
        ({"l1": "1MB"}, "L1 is '1MB'"),
        ({"l1": "4096"}, "4096 bytes of L1 are too few"),
    ],
)
def test_bad_limits_are_named(compiler, settings, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        dataclasses.replace(compiler, **settings).softmax(Q)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": Q.astype("f2")}, "x is float16; tenstorrent takes only bfloat16"),
        ({"out_dtype": "float32"}, "out is float32; tenstorrent takes only bfloat16"),
        ({"split_k": 9}, "split_k is 9; this grid's rows have 8 cores"),
    ],
)
def test_linear_refuses(compiler, arguments, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        compiler.linear(**{"x": Q, "w": Layer.random(8, 8).weight(), **arguments})


def test_a_weight_keeps_its_values(compiler):
    w = Layer.random(256, 40, 64, act_order=True).weight()
    with compiler.chosen():
        moved = w.to("tenstorrent")
    assert moved.device == "tenstorrent"
    assert_equal(moved.dequantize(), w.dequantize())
    assert_equal(moved.to("cpu").dequantize(), w.dequantize())


def test_a_forked_process_leaves_its_parents_runner_alone(compiler):
    def call():
        with pytest.raises(RuntimeError, match=COMPILED):
            compiler.softmax(Q)

    call()
    child = multiprocessing.get_context("fork").Process(target=call)
    child.start()
    child.join()
    assert child.exitcode == 0
    call()


@pytest.mark.parametrize(
    ("simulator", "message"),
    [
        ("grayskull:none", "SIMULATOR is 'grayskull:none'; set it to"),
        ("wormhole:no/such.so", "SIMULATOR is 'wormhole:no/such.so'; set it to"),
        (f"wormhole:{__file__}", "invalid ELF header"),
    ],
)
def test_a_bad_simulator_is_named(simulator, message):
    with pytest.raises(RuntimeError, match=message):
        Tenstorrent(simulator=simulator).softmax(Q)


def test_the_runner_leaves_no_files(compiler, child_environment, tmp_path):
    settings = {"ONCHIP_TENSTORRENT_SIMULATOR": compiler.simulator, "TMPDIR": str(tmp_path)}
    source = "import onchip, os; onchip._core.device_name(-2); assert os.listdir()"
    environment = child_environment | settings
    subprocess.run([sys.executable, "-c", source], env=environment, cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.timeout(60)
def test_a_signal_leaves_no_files(compiler, child_environment, tmp_path):
    code = (
        "import numpy, onchip, os, signal;"
        "onchip.quantize(numpy.ones((8, 32), 'float16')).to('tenstorrent');"
        "assert os.listdir(os.environ['TMPDIR']); os.killpg(0, signal.SIGTERM)"
    )
    settings = {"TMPDIR": str(tmp_path), "ONCHIP_TENSTORRENT_SIMULATOR": compiler.simulator}
    command = [sys.executable, "-c", code]
    child = subprocess.run(command, env=child_environment | settings, start_new_session=True)
    assert child.returncode == -signal.SIGTERM
    while any(tmp_path.iterdir()):  # until the test's timeout
        time.sleep(0.1)


def test_what_needs_pytorchs_devices_is_refused(compiler, tmp_path):
    from onchip.torch import Linear

    for load in onchip.load_checkpoint, onchip.from_pretrained:
        with pytest.raises(ValueError, match=f"{load.__name__} does not run on tenstorrent"):
            load(tmp_path, device="tenstorrent")
    with compiler.chosen():
        weight = onchip.quantize(np.ones((8, 32), np.float16)).to("tenstorrent")
    with pytest.raises(ValueError, match="Linear does not run on tenstorrent"):
        Linear(weight)


def test_a_temporary_folder_with_a_space_is_named(compiler, tmp_path, monkeypatch):
    (tmp_path / "my files").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "my files"))
    with pytest.raises(RuntimeError, match="set TMPDIR"):
        Tenstorrent(simulator="blackhole:another").softmax(compiler.random(4, 4))


def test_bench_plans_three_chips_without_any(no_metalium, tmp_path, capsys):
    data, picture = tmp_path / "figures.json", tmp_path / "plot.png"
    files = ["--json", str(data), "--plot", str(picture)]
    assert main(["bench", "sram", "--device", "tenstorrent", "--shape", "1x4096", *files]) == 0
    assert "No kernel was run" in capsys.readouterr().out
    rows = json.loads(data.read_text())["rows"]
    assert [row["chip"] for row in rows] == ["Grayskull", "Wormhole", "Blackhole"]
    for row in rows:
        assert row["tokens_in_bands"] > row["tokens_at_once"] >= 4096
        assert row["l1_bytes"] <= row["free_l1_bytes"]
        assert row["fused_dram_bytes"] == 2 * 4096 * (4096 + 2 * 128)
        assert row["dedicated_dram_bytes"] == 2 * 4096 * (3 * 4096 + 2 * 128)
        assert row["dedicated_noc_bytes"] > row["fused_noc_bytes"] > row["fused_dram_bytes"]
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["linear"], "tenstorrent offers only bench sram"),
        (["sram", "--dtype", "float16"], "takes only bfloat16"),
        (["sram", "--shape", "9x1000000"], "pass fewer heads or tokens"),
    ],
)
def test_bench_refuses(no_metalium, options, message, capsys):
    assert main(["bench", *options, "--device", "tenstorrent"]) == 1
    assert message in capsys.readouterr().err
