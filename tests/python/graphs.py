import gc

import torch


def capture(call):
    """A CUDA graph of `call` on a side stream, and its result."""
    gc.collect()  # an old graph that is freed during a capture would spoil it
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        result = call()
    return graph, result
