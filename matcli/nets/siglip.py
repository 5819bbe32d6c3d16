"""SigLIP (Zhai and others, 2023): an image tower and a text tower whose embeddings lie in one space.

The attribute names are those of the published weights, so that these load as they are.
"""

from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional

from matcli.architectures import LANGUAGE_IMAGE_MODELS, TowerShape
from matcli.errors import InputError
from matcli.io.protection import note_read
from matcli.nets.token_merging import Tokens

TEXT_TOKENS = 64  # Every text is padded to this length, as it was in pretraining.

_PATCH = 16  # In pixels.
_PRETRAINED_GRID = 14  # The side of the picture in patches.
_NORM_EPSILON = 1e-6
# The share of the image tokens that is merged away, by the number of the block. Merging earlier costs accuracy.
_MERGED_SHARES = {4: 0.17, 5: 0.17, 6: 0.17, 7: 0.17, 8: 0.17}


def _attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, log_weights: Tensor | None) -> Tensor:
    """Return multi-head attention for batch x tokens x width. `log_weights` are batch x queries or 1 x keys."""
    queries, keys, values = (
        part.reshape(part.shape[0], part.shape[1], heads, -1).transpose(1, 2) for part in (queries, keys, values)
    )
    scores = (queries * int(queries.shape[3]) ** -0.5) @ keys.transpose(2, 3)
    if log_weights is not None:
        scores = scores + log_weights[:, None]
    return (scores.softmax(3) @ values).transpose(1, 2).flatten(2)


class _Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(width, 4 * width)
        self.fc2 = nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(functional.gelu(self.fc1(tokens), approximate="tanh"))


class _Block(nn.Module):
    """A transformer block, which can merge similar tokens between its attention and its MLP."""

    def __init__(self, shape: TowerShape) -> None:
        super().__init__()
        width = shape.width
        self.heads = shape.heads
        self.layer_norm1 = nn.LayerNorm(width, _NORM_EPSILON)
        self.self_attn = nn.ModuleDict({f"{name}_proj": nn.Linear(width, width) for name in ("q", "k", "v", "out")})
        self.layer_norm2 = nn.LayerNorm(width, _NORM_EPSILON)
        self.mlp = _Mlp(width)

    def forward(self, tokens: Tokens, merged_share: float = 0) -> Tokens:
        normalised = self.layer_norm1(tokens.vectors)
        queries, keys, values = (self.self_attn[f"{name}_proj"](normalised) for name in "qkv")
        attended = _attend(queries, keys, values, self.heads, tokens.log_sizes())
        tokens = tokens.plus(self.self_attn["out_proj"](attended))
        if merged_share:
            tokens = tokens.merged(keys, merged_share)
        return tokens.plus(self.mlp(self.layer_norm2(tokens.vectors)))


def _blocks(shape: TowerShape) -> nn.ModuleDict:
    return nn.ModuleDict({"layers": nn.ModuleList(_Block(shape) for _ in range(shape.depth))})


class _AttentionPool(nn.Module):
    """Pools tokens into an embedding, by the attention of one learned query."""

    def __init__(self, shape: TowerShape) -> None:
        super().__init__()
        self.probe = nn.Parameter(torch.zeros(1, 1, shape.width))
        self.attention = nn.MultiheadAttention(shape.width, shape.heads)
        self.layernorm = nn.LayerNorm(shape.width, _NORM_EPSILON)
        self.mlp = _Mlp(shape.width)

    def forward(self, tokens: Tensor, weights: Tensor) -> Tensor:
        """Turn batch x tokens x width into batch x regions x width, with `weights` as batch x regions x tokens."""
        attention = self.attention
        layers = zip(attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True)
        query, keys, values = (
            functional.linear(inputs, *layer)
            for inputs, layer in zip((self.probe, tokens, tokens), layers, strict=True)
        )
        pooled = attention.out_proj(_attend(query, keys, values, attention.num_heads, (weights + 1e-30).log()))
        return pooled + self.mlp(self.layernorm(pooled))


class ImageTower(nn.Module):
    """Turns RGB images on 0..1 into embeddings.

    Args:
        name: Its name in `LANGUAGE_IMAGE_MODELS`.
        size: The side of its input, in pixels.
        weights: The file of both towers' pretrained weights. Without one it is random until a state dict is loaded.

    Attributes:
        grid: The side of its input in patches.
        merges_tokens: Whether to save time by merging similar tokens. That is off until it is set.
    """

    def __init__(self, name: str, size: int, weights: Path | None = None) -> None:
        super().__init__()
        shape = LANGUAGE_IMAGE_MODELS[name]
        self.grid = size // _PATCH
        self.merges_tokens = False
        self.embeddings = nn.ModuleDict(
            {
                "patch_embedding": nn.Conv2d(3, shape.width, _PATCH, _PATCH),
                "position_embedding": nn.Embedding(_PRETRAINED_GRID**2, shape.width),
            }
        )
        self.encoder = _blocks(shape)
        self.post_layernorm = nn.LayerNorm(shape.width, _NORM_EPSILON)
        self.head = _AttentionPool(shape)
        if weights:
            _load_tower(self, name, weights, "vision_model.")
        positions = self.embeddings["position_embedding"].state_dict()["weight"].T.unflatten(1, (_PRETRAINED_GRID, -1))
        resized = functional.interpolate(positions[None], self.grid, mode="bicubic")[0].flatten(1).T.contiguous()
        self.embeddings["position_embedding"] = nn.Embedding.from_pretrained(resized)

    def forward(self, images: Tensor, regions: Tensor) -> Tensor:
        """Turn batch x 3 x size x size into unit vectors, as batch x regions x width.

        `regions` has the weight of each patch in each region, as regions x patches.
        """
        patches = self.embeddings["patch_embedding"](2 * images - 1).flatten(2).transpose(1, 2)
        tokens = Tokens(patches + self.embeddings["position_embedding"].weight)
        for number, block in enumerate(self.encoder["layers"].children()):
            tokens = block(tokens, _MERGED_SHARES.get(number, 0) if self.merges_tokens else 0)
        pooled = self.head(self.post_layernorm(tokens.vectors), tokens.weights_in(regions))
        return functional.normalize(pooled.float(), dim=2)


class TextTower(nn.Module):
    """Turns texts into embeddings. `name` and `weights` are as in `ImageTower`."""

    def __init__(self, name: str, weights: Path) -> None:
        super().__init__()
        shape = LANGUAGE_IMAGE_MODELS[name]
        with torch.device("meta"):  # Random weights would take a second to draw.
            self.embeddings = nn.ModuleDict(
                {
                    "token_embedding": nn.Embedding.from_pretrained(torch.empty(shape.vocabulary, shape.width)),
                    "position_embedding": nn.Embedding.from_pretrained(torch.empty(TEXT_TOKENS, shape.width)),
                }
            )
            self.encoder = _blocks(shape)
            self.final_layer_norm = nn.LayerNorm(shape.width, _NORM_EPSILON)
            self.head = nn.Linear(shape.width, shape.width)
        _load_tower(self, name, weights, "text_model.")

    def forward(self, token_ids: Tensor) -> Tensor:
        """Turn texts x `TEXT_TOKENS` ids into unit vectors, as texts x width."""
        tokens = Tokens(self.embeddings["token_embedding"](token_ids) + self.embeddings["position_embedding"].weight)
        for block in self.encoder["layers"].children():
            tokens = block(tokens)
        return functional.normalize(self.head(self.final_layer_norm(tokens.vectors[:, -1])), dim=1)


def _load_tower(tower: nn.Module, name: str, path: Path, prefix: str) -> None:
    """Give a tower the weights in a file whose names start with `prefix`, or raise InputError if they do not fit."""
    note_read([path])
    try:
        with safe_open(path, "pt") as file:
            names = [key for key in file.keys() if key.startswith(prefix)]  # noqa: SIM118 - the file is no mapping
            state = {key.removeprefix(prefix): file.get_tensor(key).float() for key in names}
        tower.load_state_dict(state, assign=True)
    except (SafetensorError, RuntimeError) as error:
        raise InputError(f"{path}: does not hold the weights of {name}; check --weights and --backbone") from error
