"""The default encoders. They are the same for all photos, so they are prepared once and kept in the cache."""

from contextlib import suppress

from matcli import __version__
from matcli.errors import InputError
from matcli.io.cache import cache_path, write_to_cache
from matcli.io.checkpoints import Checkpoint
from matcli.io.metadata import provenance
from matcli.io.models import read_model
from matcli.photo.model import Encoder, Model, load_model, save_model
from matcli.photo.specs import prepared_specs
from matcli.progress import log
from matcli.training.hardware import Compute
from matcli.training.run import TrainingRun


def prepared_encoder(purpose: str) -> Encoder:
    """Return one of `prepared_specs`. Only its first use, and the first after an upgrade, needs torch."""
    spec = prepared_specs()[purpose]
    path = cache_path(f"encoder-for-{purpose}.safetensors")
    with suppress(InputError):  # It is missing or damaged.
        file = read_model(path, str(path))
        encoder = load_model(file).encoder
        if encoder and encoder.spec == spec and file.meta["version"] == __version__:
            return encoder
    from matcli.photo.networks import frozen_encoder

    log.info(f"preparing the encoder for {purpose}, which is done only once")
    encoder = frozen_encoder(spec, [], TrainingRun([], Compute("cpu"), 0, Checkpoint()))
    model = Model(encoder, fingerprint=encoder.fingerprint)
    write_to_cache(path, lambda scratch: save_model(scratch, model, provenance("train")))
    return encoder
