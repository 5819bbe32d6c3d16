"""A photo model that stays in memory and answers for arrays. `matcli.load` returns it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, overload

import numpy as np

from matcli.errors import InputError
from matcli.imaging.blank import is_blank
from matcli.imaging.edge_filter import class_map
from matcli.photo.answers import joined_views, require_classifier
from matcli.photo.array_input import Image, as_photo, is_path, view_picture
from matcli.photo.dense import cell_answers
from matcli.photo.encoding import photo_encoder
from matcli.photo.inference import Engine, load_engine
from matcli.photo.model import Answer, Model
from matcli.tables.captures import covering_windows, view_window
from matcli.training.hardware import Compute

_MANY_PHOTOS = 1000  # The size of job that the engine for batches is chosen for.


@dataclass
class _Example:
    """What the encoder sees at once: some `views` of the image at `index`, each with its offset view or None."""

    index: int
    views: list[tuple[Image, Image | None]]
    lacks_pair: bool = False
    is_blank: bool = False


class LoadedPhotoModel:
    """A photo model, ready to answer.

    An image is a path, or height x width x RGB as uint8, uint16 or floats on 0..1.

    Attributes:
        classes: The names of the classes.
    """

    def __init__(self, model: Model, name: str, compute: Compute) -> None:
        require_classifier(model, name)
        self.classes = list(model.classes)
        self._model = model
        self._name = name
        self._compute = compute
        self._engines: dict[bool, Engine] = {}
        if model.encoder:
            self._engine(is_single=True)  # So that the first answer comes as quickly as the rest.

    @overload
    def predict(
        self, images: Sequence[Image], offsets: Sequence[Image] | None = None, *, return_novelty: Literal[False] = False
    ) -> np.ndarray: ...

    @overload
    def predict(
        self, images: Sequence[Image], offsets: Sequence[Image] | None = None, *, return_novelty: Literal[True]
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def predict(
        self, images: Sequence[Image], offsets: Sequence[Image] | None = None, *, return_novelty: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the probability of each class, as images x classes.

        Args:
            images: The images. For a model of several views, each entry may be a list of the views of one capture.
                For a classifier without an encoder, each is a vector of features.
            offsets: For a model of pairs, the offset view of each image, or None where there is none.
            return_novelty: Also return each image's novelty, which is above 0.5 if it resembles none of the classes.
        """
        if is_path(images) or not hasattr(images, "__len__") or getattr(images, "shape", ())[2:] == (3,):
            raise InputError("predict takes a list of images; write model.predict([image]) for one")
        answers = self._answers(images, offsets) if self._model.encoder else list(map(self._vector_answer, images))
        probabilities = np.array([answer.probabilities for answer in answers]).reshape(-1, len(self.classes))
        return (probabilities, np.array([answer.novelty for answer in answers])) if return_novelty else probabilities

    def segment(self, image: Image, *, quick: bool = False) -> np.ndarray:
        """Return the class of each pixel, as height x width indices into `classes`.

        With `quick`, a probe takes a fifth of the time and gives a coarser map, as it does for a video.
        """
        photo = as_photo(image, "the image")
        engine = self._engine(is_single=photo_encoder(self._model, self._name).pools_regions)
        [(_, answers)] = cell_answers(self._model, engine, [photo], lambda same: same, quick)
        return class_map(answers.cells, photo, (photo.shape[0], photo.shape[1]))

    def _engine(self, is_single: bool) -> Engine:
        """Return the engine whose threads share one picture, or the one that gives each thread a picture."""
        if is_single not in self._engines:
            encoder = photo_encoder(self._model, self._name)
            self._engines[is_single] = load_engine(encoder, None if is_single else _MANY_PHOTOS, self._compute)
        return self._engines[is_single]

    def _vector_answer(self, vector: Image) -> Answer:
        if np.shape(vector) != (self._model.width,):
            raise InputError(f"{self._name}: has no encoder, and takes vectors of {self._model.width} features")
        return self._model.answer(np.asarray(vector, np.float32))

    def _answers(self, images: Sequence[Image], offsets: Sequence[Image] | None) -> list[Answer]:
        """Encode the images, and return the class probabilities and novelty of each. A capture's views are joined."""
        model = self._model
        spec = photo_encoder(model, self._name).spec
        if offsets is not None and (not spec.stream or len(offsets) != len(images)):
            raise InputError("offsets are for a model of pairs, which takes one for each image")

        def load(example: _Example) -> np.ndarray:
            name = f"image {example.index}"
            pictures, lack_pairs = zip(*(view_picture(spec, *view, name) for view in example.views), strict=True)
            example.lacks_pair = all(lack_pairs)
            example.is_blank = all(map(is_blank, pictures))
            if not spec.pools_views:
                return pictures[0]
            # As in `predict`, a view without a usable pair counts only if no other has one.
            usable = [one for one, lacks in zip(pictures, lack_pairs, strict=True) if example.lacks_pair or not lacks]
            return np.stack(usable)[view_window(range(len(usable)), 0, spec.views)]

        examples = list(self._examples(images, offsets))
        encoded = self._engine(is_single=len(examples) < 2).encode(examples, load)
        answers = []
        for _, group in groupby(encoded, lambda pair: pair[0].index):
            parts = list(group)
            if spec.pools_views:
                parts = [part for part in parts if not part[0].lacks_pair] or parts
                mean = np.mean([vector for _, vector in parts], axis=0)
                answers.append(model.answer(mean, parts[0][0].lacks_pair, all(one.is_blank for one, _ in parts)))
            else:
                by_view = [model.answer(vector, one.lacks_pair, one.is_blank) for one, vector in parts]
                answers.append(joined_views(by_view, voting=spec.multiview == "voting" and len(by_view) > 1))
        return answers

    def _examples(self, images: Sequence[Image], offsets: Sequence[Image] | None) -> Iterator[_Example]:
        spec = photo_encoder(self._model, self._name).spec
        for index, image in enumerate(images):
            offset = None if offsets is None else offsets[index]
            is_capture = spec.multiview and (isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4)
            views = [(image, offset)]
            if is_capture:
                if not len(image) or (offset is not None and len(offset) != len(image)):
                    raise InputError(f"image {index}: give at least one view, and as many offsets if any")
                views = list(zip(image, [None] * len(image) if offset is None else offset, strict=True))
            for window in covering_windows(range(len(views)), spec.views if spec.pools_views else 1):
                yield _Example(index, [views[number] for number in dict.fromkeys(window)])
