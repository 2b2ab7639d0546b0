"""Decoder's queue of steps, among a program's streams and threads."""

import itertools
import mmap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch

import onchip
from decoders import prompt_of, write_model
from onchip._decoder.batch import TURNS, Batch
from onchip._decoder.steps import EAGER_STEPS

COUNT = 40


@pytest.fixture(scope="module")
def folder(gpu, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistral")
    write_model(folder, "mistral", sliding_window=70, max_position_embeddings=2**17)
    return folder


@pytest.fixture(scope="module")
def decoder(gpu, folder):
    return onchip.Decoder(folder, device=gpu.device)


def tokens_of(decoder, seed=0, count=COUNT, **options):
    return decoder.generate(prompt_of(9), count, 1.0, seed=seed, **options)


def test_float32_is_refused(gpu, folder):
    with pytest.raises(TypeError, match=r"float32; on cuda:\d+, pass bfloat16 or float16"):
        onchip.Decoder(folder, device=gpu.device, dtype="float32")


def test_replayed_steps_give_the_bits_of_eager_ones(decoder):
    def run():
        with mock.patch.object(Batch, "run_step", autospec=True, side_effect=Batch.run_step) as spy:
            tokens, logits = zip(*tokens_of(decoder, return_logits=True), strict=True)
        return spy.call_count, tokens, torch.stack(logits).tolist()

    num_calls, *replayed = run()
    assert num_calls == EAGER_STEPS + TURNS
    with mock.patch("onchip._decoder.steps.EAGER_STEPS", COUNT):
        assert run() == (COUNT, *replayed)
    assert tuple(tokens_of(decoder)) == replayed[0]


def test_the_caller_may_change_stream_and_mode_between_tokens(decoder):
    streams = [torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream()]
    steps, tokens = tokens_of(decoder), []
    for index in range(COUNT):
        stream = streams[index % len(streams)]
        with torch.cuda.stream(stream), torch.inference_mode(index % 2 == 0):
            tokens.append(next(steps))
            assert torch.cuda.current_stream() == stream
    steps.close()
    assert tokens == list(tokens_of(decoder))


def test_another_gpu_may_be_current(decoder):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one GPU")
    other = (torch.device(decoder.device).index + 1) % torch.cuda.device_count()
    with torch.cuda.device(other):
        tokens = list(tokens_of(decoder))
        assert torch.cuda.current_device() == other
    assert tokens == list(tokens_of(decoder))


def test_generators_may_alternate_or_run_in_threads(decoder):
    seeds = range(12)
    alone = [tuple(tokens_of(decoder, seed)) for seed in seeds]
    steps = zip(*(tokens_of(decoder, seed) for seed in seeds), strict=True)
    assert list(zip(*steps, strict=True)) == alone
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda seed: tuple(tokens_of(decoder, seed)), seeds)) == alone


def test_an_abandoned_generator_frees_its_memory(decoder):
    expected, before = list(tokens_of(decoder)), torch.cuda.memory_allocated()
    for count in range(1, 2 * EAGER_STEPS):
        assert list(itertools.islice(tokens_of(decoder), count)) == expected[:count]
        assert torch.cuda.memory_allocated() <= before


def test_100_000_tokens_grow_no_memory(decoder):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    steps = tokens_of(decoder, count=102_000)
    assert sum(1 for _ in itertools.islice(steps, 1000)) == 1000
    host, device = resident_bytes(), torch.cuda.memory_reserved()
    assert sum(1 for _ in itertools.islice(steps, 100_000)) == 100_000
    assert resident_bytes() - host < 1_000_000
    assert torch.cuda.memory_reserved() <= device
