import json

import pytest

import onchip
from onchip.bench import timing
from onchip.cli import main


@pytest.fixture(autouse=True)
def short_timings(monkeypatch):
    """No test here looks at how long anything takes."""
    monkeypatch.setattr(timing, "_ROTATED_BYTES", 8_000_000)
    monkeypatch.setattr(timing, "_CPU_SAMPLE_US", 1000)


def test_check_passes_and_names_every_device(capsys):
    assert main(["check"]) == 0
    output = capsys.readouterr().out
    assert "cpu: Highway target" in output
    assert "cuda" in output


def test_check_and_bench_notice_a_wrong_result(monkeypatch, capsys):
    right = onchip.linear
    monkeypatch.setattr(onchip, "linear", lambda *args, **kwargs: right(*args, **kwargs) * 1.01)
    assert main(["check", "--device", "cpu"]) == 1
    assert "FAILED" in capsys.readouterr().out
    assert main(["bench", "linear", "--device", "cpu", "--shape", "128x64"]) == 1
    assert "onchip is wrong" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        ["linear", "--peers", "dense"],
        ["linear", "--peers", "dense", "--zero-points", "--act-order", "--dtype", "bfloat16"],
        ["splitk", "--splits", "2"],
    ],
)
def test_bench_writes_figures_and_a_plot(backend, options, tmp_path):
    data, picture = tmp_path / "figures.json", tmp_path / "plot.png"
    common = ["--device", backend.device, "--shape", "1096x1000", "--m", "1", "3"]
    assert main(["bench", *options, *common, "--json", str(data), "--plot", str(picture)]) == 0
    rows = json.loads(data.read_text())["rows"]
    assert [(row["layer"], row["m"]) for row in rows] == [("1096x1000", 1), ("1096x1000", 3)]
    assert all(row["us"] > 0 and row["speedup"] > 0 for row in rows)
    assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("options", [["softmax"], ["probs"], ["probs", "--causal"], ["sram"]])
def test_score_suites_write_figures_and_a_plot(backend, options, tmp_path):
    data, picture = tmp_path / "figures.json", tmp_path / "plot.png"
    common = ["--device", backend.device, "--shape", "3x700"]
    assert main(["bench", *options, *common, "--json", str(data), "--plot", str(picture)]) == 0
    (row,) = json.loads(data.read_text())["rows"]
    if options == ["sram"]:
        assert row["fused_mb"] == 2 * 3 * 700 * (700 + 2 * 128) / 1e6
        assert row["dedicated_mb"] == 2 * 3 * 700 * (3 * 700 + 2 * 128) / 1e6
    else:
        assert row["speedup"] == row["peers_us"]["torch"] / row["us"]
    assert picture.read_bytes().startswith(b"\x89PNG")


def test_the_attention_suite_times_every_phase(tmp_path):
    data = tmp_path / "figures.json"
    options = ["--shape", "2x21", "--head-dim", "16", "--plot", str(tmp_path / "plot.png")]
    assert main(["bench", "attention", *options, "--json", str(data)]) == 0
    rows = json.loads(data.read_text())["rows"]
    assert [row["shape"] for row in rows] == [
        f"{each} 2x21" for each in ("decode", "ragged", "prefill", "full")
    ]
    assert rows.pop(1)["limit_us"] > 0
    assert all(row["speedup"] == min(row["peers_us"].values()) / row["us"] for row in rows)


def test_the_scaling_suite_keeps_measurement_and_projection_apart(device, tmp_path, capsys):
    data = tmp_path / "figures.json"
    common = ["bench", "scaling", "--device", device, "--peers", "--m", "2", "--shape"]
    block = ["256x384", "256x256", "256x1024", "512x256"]
    options = ["--gpus", "1", "4", "--link", "0.5", "--latency", "3", "--json", str(data)]
    assert main([*common, *block, *options, "--plot", str(tmp_path / "plot.png")]) == 0
    assert "PROJECTION" in capsys.readouterr().out
    *layers, alone, shared = json.loads(data.read_text())["rows"]
    assert [row["layer"] for row in layers] == [*block, "256x96", "64x256", "256x256", "128x256"]
    assert alone["projected_us"] == alone["us"]
    sums = 2 * (3 + 1.5 * 2 * 256 * 4 / 500)
    assert shared["projected_speedup"] == pytest.approx(alone["us"] / (shared["us"] + sums))
    assert main([*common, *block, "--gpus", "3"]) == 1
    assert "3 GPUs cannot split K of 256x256" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device", "tpu"], "device is 'tpu'"),
        (["--json", "no/such/folder.json"], "folder that exists"),
        (["--plot", "plot.txt"], ".png"),
        (["--device", "cpu", "--peers", "gemlite"], "gemlite cannot run on cpu"),
    ],
)
def test_bench_refuses_bad_options_before_measuring(options, message, capsys):
    assert main(["bench", "linear", *options]) == 1
    assert message in capsys.readouterr().err


def test_bench_explains_a_malformed_shape(capsys):
    with pytest.raises(SystemExit):
        main(["bench", "linear", "--shape", "4096"])
    assert "4096x6144" in capsys.readouterr().err
