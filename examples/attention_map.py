"""Draws one attention head's map of a sentence, and the attention that each word receives.

pip install matplotlib
python attention_map.py "the cat sat on the mat and the cat slept" map.png
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import onchip

parser = argparse.ArgumentParser(description="Draws an attention map.")
parser.add_argument("text")
parser.add_argument("picture")
parser.add_argument("--device", default="cpu")
args = parser.parse_args()
words = args.text.split()
if not words:
    parser.error("the text has no words")

# A hand-made induction head: a word's key describes the word before it, so each query finds what
# followed its own word last time. A model's q and k have the same shape.
vocabulary, ids = np.unique(words, return_inverse=True)
embeddings = np.random.default_rng(0).standard_normal((len(vocabulary), 64)).astype(np.float16)
q = embeddings[ids][None, None]  # [batch, heads, tokens, dim]
k = np.zeros_like(q)
k[:, :, 1:] = q[:, :, :-1]
if args.device != "cpu":
    import torch

    q, k = (torch.from_numpy(each).to(args.device) for each in (q, k))

probs = onchip.attention_probs(q, k, causal=True)[0, 0].tolist()
received = onchip.attention_key_scores(q, k, causal=True)[0, 0].tolist()

figure = Figure(layout="constrained")
heat, bars = figure.subplots(2, sharex=True, height_ratios=[4, 1])
figure.colorbar(heat.imshow(probs, aspect="auto"), label="probability")
heat.set_yticks(range(len(words)), words, parse_math=False)
heat.set_ylabel("query")
bars.bar(range(len(words)), received)
bars.set_xticks(range(len(words)), words, rotation=90, parse_math=False)
bars.set(xlabel="key", ylabel="received")
figure.savefig(args.picture)
print(f"the last word attends most to {words[np.argmax(probs[-1])]!r}")
