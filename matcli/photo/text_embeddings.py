"""The embeddings of class names. The text tower runs only for a name that is neither in the model nor in the cache."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from matcli.architectures import LANGUAGE_IMAGE_MODELS
from matcli.errors import InputError
from matcli.hashing import digest
from matcli.io.cache import cache_path, write_to_cache
from matcli.io.locations import file_states
from matcli.io.protection import note_read
from matcli.progress import track

NEUTRAL_TEXT = "some material"  # What a class's name is measured against.

# A text's embedding is the mean over these sentences.
_TEMPLATES = ("a photo of {}", "an object made of {}", "a photo of an object made of {}", "the texture of {}")
_TOKENIZER_FILE = "tokenizer.json"
_WITHOUT_NETWORK = "run this once on a machine with a network and copy its cache, or train with --no-names"


def text_of(name: str, description: str = "") -> str:
    """Return the words that stand for a class: its description, or else its name as a folder's would be read aloud."""
    if description:
        return description
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_-]+", " ", name).lower().split()
    has_serial_number = len(words) > 1 and words[0].rstrip(".").isdecimal()
    return " ".join(words[1:] if has_serial_number else words)


def has_words(text: str) -> bool:
    """Return whether a text may mean something, as a number or a code like `c01` cannot."""
    return bool(re.search(r"[^\W\d_]{2}|[^\x00-\x7f]", text))


@dataclass(frozen=True)
class TextEncoder:
    """Finds the embeddings of texts.

    Attributes:
        name: The language-image model, from `LANGUAGE_IMAGE_MODELS`.
        weights: The user's file of its weights, with `tokenizer.json` beside it. By default both are downloaded.
        known: Embeddings that need not be looked for.
    """

    name: str
    weights: Path | None = None
    known: Mapping[str, np.ndarray] = field(default_factory=dict)

    def embed(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the unit vector of each text."""
        found = {text: self.known[text] if text in self.known else self._cached(text) for text in texts}
        missing = [text for text, embedding in found.items() if embedding is None]
        is_cache_writable = True
        for text, embedding in zip(missing, self._computed(missing), strict=False):
            found[text] = embedding
            is_cache_writable = is_cache_writable and write_to_cache(self._path(text), embedding.tofile)
        return {text: embedding for text, embedding in found.items() if embedding is not None}

    def _path(self, text: str) -> Path:
        return cache_path("names", digest([self.name, file_states([self.weights]), _TEMPLATES, text]))

    def _cached(self, text: str) -> np.ndarray | None:
        with suppress(OSError):
            embedding = np.fromfile(self._path(text), np.float32)
            if len(embedding) == LANGUAGE_IMAGE_MODELS[self.name].width:
                return embedding
        return None

    def _computed(self, texts: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield the embedding of each text. Nothing is loaded until the first is asked for."""
        import torch
        from tokenizers import Tokenizer

        from matcli.nets.siglip import TEXT_TOKENS, TextTower

        weights, tokenizer_file = self._files()
        note_read([tokenizer_file])
        try:
            tokenizer = Tokenizer.from_file(str(tokenizer_file)).compile()
        except Exception as error:  # The library raises nothing more specific.
            raise InputError(
                f"{tokenizer_file}: is missing or damaged; download it from huggingface.co/{self.name}, or train with "
                "--no-names"
            ) from error
        tower = TextTower(self.name, weights)
        for text in track(texts, "reading class names", len(texts)):
            sentences = [list(tokenizer.encode(template.format(text.lower())).ids) for template in _TEMPLATES]
            # Each sentence closes with the token that also pads it, and the last place must hold that token.
            padded = [(ids[: TEXT_TOKENS - 1] + ids[-1:] * TEXT_TOKENS)[:TEXT_TOKENS] for ids in sentences]
            with torch.inference_mode():
                mean = tower(torch.tensor(padded)).mean(0)
            yield (mean / mean.norm()).numpy()

    def _files(self) -> tuple[Path, Path]:
        """Return the file of the weights, and that of the tokenizer."""
        if self.weights:
            return self.weights, self.weights.with_name(_TOKENIZER_FILE)
        from matcli.training.pretrained import WEIGHTS_FILE, fetch_file

        weights, tokenizer = (
            fetch_file(self.name, file, self.name, _WITHOUT_NETWORK) for file in (WEIGHTS_FILE, _TOKENIZER_FILE)
        )
        return weights, tokenizer
