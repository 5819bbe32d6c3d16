"""The default encoder. It is the same for all photos, so it is prepared once and kept in the cache."""

from contextlib import suppress

from matcli import __version__
from matcli.errors import InputError
from matcli.io.cache import cache_path, write_to_cache
from matcli.io.checkpoints import Checkpoint
from matcli.io.metadata import provenance
from matcli.io.models import read_model
from matcli.photo.model import Encoder, Model, load_model, save_model
from matcli.photo.specs import default_spec, is_default
from matcli.progress import log
from matcli.training.hardware import Compute
from matcli.training.run import TrainingRun


def default_encoder() -> Encoder:
    """Return the default encoder. Only its first use, and the first after an upgrade, needs torch."""
    path = cache_path("default-encoder.safetensors")
    with suppress(InputError):  # It is missing or damaged.
        file = read_model(path, str(path))
        encoder = load_model(file).encoder
        if encoder and is_default(encoder.spec) and file.meta["version"] == __version__:
            return encoder
    from matcli.photo.networks import frozen_encoder

    log.info("preparing the default encoder, which is done only once")
    encoder = frozen_encoder(default_spec(), [], TrainingRun([], Compute("cpu"), 0, Checkpoint()))
    model = Model(encoder, fingerprint=encoder.fingerprint)
    write_to_cache(path, lambda scratch: save_model(scratch, model, provenance("train")))
    return encoder
