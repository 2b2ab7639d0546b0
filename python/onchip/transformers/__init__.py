"""transformers models on onchip's kernels. Importing this adds attn_implementation="onchip"."""

try:
    import transformers  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "onchip needs PyTorch and transformers for this: pip install 'onchip[transformers]'"
    ) from error

from onchip.transformers._attention import register
from onchip.transformers._loading import from_pretrained

register()

__all__ = ["from_pretrained"]
