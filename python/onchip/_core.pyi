# address, dtype, device (-1 for the CPU), shape, strides in elements
View = tuple[int, int, int, tuple[int, ...], tuple[int, ...]]
# scale, softcap, causal, window, overlap
ScoreOptions = tuple[float, float, int, int, bool]
# temperature, top_k, top_p, seed
Sampling = tuple[float, int, float, int]
# Those of a C struct, in order.
Fields = tuple[object, ...]

version: str
max_weight_dim: int

class Form:
    n: int
    k: int
    num_groups: int
    group_size: int
    scale_dtype: int
    zero_points: int
    act_order: int
    needs_g_idx: int
    gguf_type: int
    gguf_row_bytes: int

class Plain:
    @property
    def warning(self) -> str | None: ...
    def dequantize(self, out: View, /) -> None: ...
    def form(self) -> Form: ...
    def shard(self, dim: int, index: int, count: int, /) -> Plain: ...
    def to_compressed_tensors(
        self, packed: View, scale: View, zero_point: View | None, g_idx: View | None, /
    ) -> None: ...
    def to_gguf(self, blocks: View, /) -> None: ...
    def describe(self, device: int, /) -> Packed: ...

class Packed:
    @property
    def n(self) -> int: ...
    @property
    def k(self) -> int: ...
    @property
    def num_bytes(self) -> int: ...
    @property
    def address(self) -> int: ...
    def fields(self) -> list[int]: ...
    @staticmethod
    def from_fields(fields: list[int], device: int, address: int, num_bytes: int, /) -> Packed: ...
    def at(self, address: int, /) -> Packed: ...
    def pack(self, plain: Plain, stream: int, /) -> None: ...
    def unpack(self, stream: int, /) -> Plain: ...
    def copy(self, source: Packed, stream: int, /) -> None: ...

class Decoder:
    def __init__(self, model: Fields, /) -> None: ...
    def page_bytes(self, page_slots: int, /) -> int: ...
    def scratch_bytes(self, batch: int, num_tokens: int, /) -> int: ...
    def run(
        self,
        views: tuple[View | None, ...],
        cache: int,
        cache_bytes: int,
        page_slots: int,
        scratch: int,
        scratch_bytes: int,
        sampling: Sampling,
        stream: int,
        /,
    ) -> None: ...

def check_decoder_device(device: int, /) -> None: ...
def rope_frequencies(
    theta: float,
    factor: float,
    context: float,
    low: float,
    high: float,
    scaling: int,
    whole_steps: bool,
    out: View,
    /,
) -> None: ...
def output_head(views: tuple[View | None, ...], norm_eps: float, stream: int, /) -> None: ...
def sample(
    views: tuple[View | None, ...], sampling: Sampling, exact: bool, stream: int, /
) -> None: ...
def device_name(device: int, /) -> str: ...
def paper_softmax(x: int, out: int, rows: int, cols: int, cached: bool, /) -> None: ...
def from_gptq(
    qweight: View, qzeros: View, scales: View, g_idx: View | None, group_size: int, version: int, /
) -> Plain: ...
def from_awq(qweight: View, qzeros: View, scales: View, group_size: int, /) -> Plain: ...
def from_compressed_tensors(
    packed: View,
    scale: View,
    zero_point: View | None,
    g_idx: View | None,
    shape: tuple[int, int] | None,
    group_size: int,
    /,
) -> Plain: ...
def from_gguf(blocks: View, type: int, n: int, k: int, /) -> Plain: ...
def gguf_dequantize(blocks: View, type: int, out: View, /) -> None: ...
def concat(parts: list[Plain], /) -> Plain: ...
def interleave(gate: Plain, up: Plain, /) -> Plain: ...
def quantize(dense: View, group_size: int, symmetric: bool, /) -> Plain: ...
def linear(
    x: View,
    w: Packed,
    bias: View | None,
    fusions: Fields,
    out: View,
    split_k: int,
    batch_invariant: bool,
    overlap: bool,
    stream: int,
    scratch: int,
    scratch_bytes: int,
    /,
) -> int: ...
def reference_linear(
    x: View, w: Plain, bias: View | None, fusions: Fields, out: View, /
) -> None: ...
def softmax(
    x: View, dim: int, mask: View | None, out: View, options: ScoreOptions, stream: int, /
) -> None: ...
def score_visits(device: int, heads: int, tokens: int, dim: int, /) -> int: ...
def attention(
    paged: bool,
    views: tuple[View | None, ...],
    options: ScoreOptions,
    scratch: int,
    scratch_bytes: int,
    stream: int,
    fusions: Fields,
    /,
) -> None: ...
def attention_scratch(q: View, v: View, /) -> int: ...
def tenstorrent_capacity(chip: str, dim: int, /) -> dict[str, int]: ...
def tenstorrent_plan(chip: str, heads: int, tokens: int, dim: int, /) -> dict[str, int]: ...
def key_scores_scratch(q: View, /) -> int: ...
def attention_probs(
    q: View,
    k: View,
    mask: View | None,
    out: View,
    reduce: int,
    options: ScoreOptions,
    scratch: int,
    scratch_bytes: int,
    stream: int,
    /,
) -> None: ...
