"""Fast kernels for LLM inference: 4-bit weights times 16-bit activations."""

from onchip import _core, reference
from onchip._linear import linear
from onchip._weight import Weight, quantize

__version__ = _core.version

__all__ = ["Weight", "__version__", "linear", "quantize", "reference"]
