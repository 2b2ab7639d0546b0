from unittest import mock

import vllm.model_executor.model_loader  # noqa: F401 (before Triton seems to be there)
from vllm.engine.arg_utils import EngineArgs


def config_for(path, **options):
    """What a server makes of its arguments. No Triton kernel is run, though it asks for them."""
    with mock.patch("vllm.triton_utils.HAS_TRITON", True):
        return EngineArgs(str(path), skip_tokenizer_init=True, **options).create_engine_config()
