"""Fetching a backbone's pretrained weights."""

from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

from matcli.architectures import LANGUAGE_IMAGE_MODELS
from matcli.errors import InputError
from matcli.progress import log

WEIGHTS_FILE = "model.safetensors"

_HUB_TIMEOUT = 15  # In seconds.


def fetch_weights(name: str) -> Path:
    """Return the file of a backbone's weights in the Hugging Face cache. Only the first use needs the network."""
    repository = name if name in LANGUAGE_IMAGE_MODELS else _timm_repository(name)
    remedy = f"download {WEIGHTS_FILE} from huggingface.co/{repository} on another machine and give it with --weights"
    return fetch_file(repository, WEIGHTS_FILE, name, remedy)


def _timm_repository(name: str) -> str:
    """Return the repository on huggingface.co that has a timm backbone's weights."""
    from matcli.nets.backbones import pretrained_config

    config = pretrained_config(name)
    if not config.hf_hub_id:
        raise InputError(f"{name}: has no weights on huggingface.co; give a file with --weights")
    if config.hf_hub_id.endswith("/"):  # Only the organisation is given, and the repository is named after the model.
        architecture = name.partition(".")[0]
        return f"{config.hf_hub_id}{architecture}.{config.tag}"
    return config.hf_hub_id


def fetch_file(repository: str, file_name: str, name: str, remedy: str) -> Path:
    """Return a file of the backbone `name` in the Hugging Face cache. If that fails, the error gives the `remedy`."""
    cached = try_to_load_from_cache(repository, file_name)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # Ask for the size first, since the download would retry for half a minute on a machine with no network.
        size = get_hf_file_metadata(hf_hub_url(repository, file_name), timeout=_HUB_TIMEOUT).size
        log.info(f"downloading {file_name} of {name} ({(size or 0) >> 20} MB)")
        return Path(hf_hub_download(repository, file_name))
    except Exception as error:  # The hub client passes on the errors of whichever HTTP library it uses.
        raise InputError(f"{name}: its weights cannot be fetched ({type(error).__name__}); {remedy}") from error
