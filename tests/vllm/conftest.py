import os

# Set before vLLM is imported, and inherited by the ranks. Its package has kernels for GPUs only,
# but its layers and loaders run on a CPU.
os.environ |= {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_TARGET_DEVICE": "cpu",
}
