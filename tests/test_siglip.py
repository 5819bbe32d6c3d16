"""SigLIP's towers, token merging and 8-bit products, on a small network with random weights."""

import json
import os

import numpy as np
import onnxruntime
import pytest
import torch
from safetensors.torch import save_file
from timm.models.vision_transformer import VisionTransformer

import matcli
from matcli.architectures import LANGUAGE_IMAGE_MODELS, TowerShape
from matcli.errors import InputError
from matcli.io.photos import read_photo
from matcli.nets import siglip
from matcli.nets.token_merging import Tokens
from matcli.photo.int8_products import _rounded
from matcli.stages.export import export
from matcli.stages.info import info
from matcli.stages.train import train
from tests.support import CLASSES

NAME = "test/siglip"
WORDS = ["</s>", *CLASSES, "material"]


@pytest.fixture
def weights(tmp_path, monkeypatch):
    """The files of a small model, under the names that the published ones use."""
    monkeypatch.setitem(LANGUAGE_IMAGE_MODELS, NAME, TowerShape(width=32, depth=2, heads=2, vocabulary=len(WORDS)))
    torch.manual_seed(0)
    image = siglip.ImageTower(NAME, 224).state_dict()
    state = {f"vision_model.{key}": tensor + 0.05 * torch.randn_like(tensor) for key, tensor in image.items()}
    state |= {f"text_model.{key}": tensor.clone() for key, tensor in image.items() if key.startswith("encoder.")}
    shapes = {"embeddings.token_embedding": (len(WORDS), 32), "embeddings.position_embedding": (64, 32)}
    shapes |= {"final_layer_norm": (32,), "head": (32, 32)}
    state |= {f"text_model.{key}.weight": torch.randn(shape) for key, shape in shapes.items()}
    state |= {f"text_model.{key}.bias": torch.zeros(32) for key in ("final_layer_norm", "head")}
    save_file(state, tmp_path / "model.safetensors")
    model = {"type": "WordLevel", "vocab": {word: number for number, word in enumerate(WORDS)}, "unk_token": "</s>"}
    tokenizer = {"version": "1.0", "model": model, "pre_tokenizer": {"type": "Whitespace"}}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    return tmp_path / "model.safetensors"


def as_timm(tower):
    net = VisionTransformer(
        embed_dim=32, depth=2, num_heads=2, class_token=False, global_pool="map", num_classes=0, act_layer="gelu_tanh"
    )
    ours = tower.state_dict()
    state = {"pos_embed": ours["embeddings.position_embedding.weight"][None], "attn_pool.latent": ours["head.probe"]}
    names = {"patch_embed.proj": "embeddings.patch_embedding", "norm": "post_layernorm"}
    names |= {"attn_pool.proj": "head.attention.out_proj", "attn_pool.norm": "head.layernorm"}
    names |= {f"attn_pool.mlp.fc{number}": f"head.mlp.fc{number}" for number in (1, 2)}
    in_block = {"norm1": "layer_norm1", "norm2": "layer_norm2", "attn.proj": "self_attn.out_proj"}
    in_block |= {"mlp.fc1": "mlp.fc1", "mlp.fc2": "mlp.fc2"}
    for kind in ("weight", "bias"):
        state |= {f"{theirs}.{kind}": ours[f"{own}.{kind}"] for theirs, own in names.items()}
        pooling = ours[f"head.attention.in_proj_{kind}"]
        state |= {f"attn_pool.q.{kind}": pooling[:32], f"attn_pool.kv.{kind}": pooling[32:]}
        for block in range(2):
            layer = f"encoder.layers.{block}"
            state |= {
                f"blocks.{block}.{theirs}.{kind}": ours[f"{layer}.{own}.{kind}"] for theirs, own in in_block.items()
            }
            parts = [ours[f"{layer}.self_attn.{part}_proj.{kind}"] for part in "qkv"]
            state[f"blocks.{block}.attn.qkv.{kind}"] = torch.cat(parts)
    net.load_state_dict(state)
    return net.eval()


@torch.no_grad()
def test_the_image_tower_computes_what_timms_does(weights):
    tower = siglip.ImageTower(NAME, 224, weights)
    images = torch.rand(2, 3, 224, 224)
    expected = torch.nn.functional.normalize(as_timm(tower)(2 * images - 1))
    assert torch.allclose(tower(images, torch.full((1, 196), 1 / 196))[:, 0], expected, atol=1e-4)


def test_merging_joins_the_most_similar_tokens_and_keeps_their_mean():
    vectors = torch.randn(2, 9, 16, generator=torch.Generator().manual_seed(0))
    vectors[0, 4], vectors[0, 8], vectors[1, 0], vectors[1, 6] = vectors[[0, 0, 1, 1], [1, 1, 3, 7]]
    merged = Tokens(vectors).merged(vectors, 0.25)
    groups = [sorted(row.nonzero().ravel().tolist() for row in members if row.sum() > 1) for members in merged.members]
    assert groups == [[[1, 4, 8]], [[0, 3], [6, 7]]]
    again = merged.merged(merged.vectors, 0.3)
    weights = again.weights_in(torch.full((1, 9), 1 / 9))
    assert again.vectors.shape == (2, 5, 16) and torch.allclose(
        (weights @ again.vectors)[:, 0], vectors.mean(1), atol=1e-6
    )


def test_rounded_weights_cannot_overflow_the_sums_of_avx2():
    weight = np.random.default_rng(0).normal(size=(50, 64)).astype(np.float32)
    rounded, scales = _rounded(weight)
    assert 255 * np.abs(rounded[::2].astype(int) + rounded[1::2]).max() < 2**15
    assert (np.abs(rounded * scales - weight.T) <= 0.5001 * scales).all()


def test_a_model_answers_alike_in_every_engine(weights, random_weights, manifest, photos, here, monkeypatch):
    monkeypatch.setattr(siglip, "_MERGED_SHARES", {0: 0.3})
    monkeypatch.setattr("matcli.photo.int8_products._MIN_UNEVEN_INPUTS", 128)
    train(manifest, "m", backbone=["test_convnext", NAME], weights=[random_weights("test_convnext"), weights], size=96)
    described = info("m", os.devnull)
    assert described["prefers_int8"] and described["pools_regions"]
    assert described["embedded_texts"] == ["some material", *CLASSES]

    images = [read_photo(path) for path in sorted(photos.glob("*/00.jpg"))]
    exact = matcli.load("m", precision="fp32").predict(images)
    assert 0 < np.abs(matcli.load("m").predict(images) - exact).max() < 0.1
    assert (matcli.load("m", precision="bf16").predict(images).argmax(1) == exact.argmax(1)).all()
    export("m", "m.onnx")
    exported = onnxruntime.InferenceSession("m.onnx").run(["probabilities"], {"photo": np.stack(images)})[0]
    assert exported == pytest.approx(exact, abs=0.1)


def test_missing_files_are_named(weights, manifest, tiny, here):
    with pytest.raises(InputError, match="does not hold the weights"):
        train(manifest, "m", backbone=NAME, weights=tiny["weights"])
    weights.with_name("tokenizer.json").unlink()
    with pytest.raises(InputError, match=r"tokenizer\.json: is missing"):
        train([], "m", backbone=NAME, weights=weights, size=32, classes="bars,dots")
