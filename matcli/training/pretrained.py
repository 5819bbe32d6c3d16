"""Fetching a backbone's pretrained weights."""

from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

from matcli.errors import InputError
from matcli.nets.backbones import pretrained_config
from matcli.progress import log

_HUB_TIMEOUT = 15  # In seconds.
_FILE_NAME = "model.safetensors"


def fetch_weights(name: str) -> Path:
    """Return the file of a timm backbone's weights in the Hugging Face cache. Only the first use needs the network."""
    config = pretrained_config(name)
    if not config.hf_hub_id:
        raise InputError(f"{name}: has no weights on huggingface.co; give a file with --weights")
    repository = config.hf_hub_id
    if repository.endswith("/"):  # Only the organisation is given, and the repository is named after the model.
        architecture = name.partition(".")[0]
        repository += f"{architecture}.{config.tag}"
    cached = try_to_load_from_cache(repository, _FILE_NAME)
    if isinstance(cached, str):
        return Path(cached)
    try:
        # Ask for the size first, since the download would retry for half a minute on a machine with no network.
        size = get_hf_file_metadata(hf_hub_url(repository, _FILE_NAME), timeout=_HUB_TIMEOUT).size
        log.info(f"downloading the weights of {name} ({(size or 0) >> 20} MB)")
        return Path(hf_hub_download(repository, _FILE_NAME))
    except Exception as error:  # The hub client passes on the errors of whichever HTTP library it uses.
        raise InputError(
            f"{name}: its weights cannot be fetched ({type(error).__name__}); download {_FILE_NAME} "
            f"from huggingface.co/{repository} on another machine and give it with --weights"
        ) from error
