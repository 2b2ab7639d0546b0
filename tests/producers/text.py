"""Calibration text that every Python has."""

import pydoc_data.topics

from transformers import AutoConfig, AutoTokenizer


def samples(model, count=4, length=64):
    """The model may have fewer tokens than its tokenizer."""
    text = " ".join(" ".join(pydoc_data.topics.topics.values()).split())[: 8 * count * length]
    vocabulary = AutoConfig.from_pretrained(model).vocab_size
    ids = [token % vocabulary for token in AutoTokenizer.from_pretrained(model)(text)["input_ids"]]
    return [
        {"input_ids": ids[start : start + length], "attention_mask": [1] * length}
        for start in range(0, count * length, length)
    ]
