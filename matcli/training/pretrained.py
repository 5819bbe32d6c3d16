"""Fetching a backbone's pretrained weights."""

from pathlib import Path

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

from matcli.errors import InputError
from matcli.nets.backbones import pretrained_config
from matcli.progress import log

_HUB_TIMEOUT = 15


def fetch_weights(name: str) -> Path:
    """The backbone's weights from the Hugging Face cache, which is filled on first use and never asked again."""
    config = pretrained_config(name)
    if not config.hf_hub_id:
        raise InputError(f"{name}: has no weights on huggingface.co; give a file with --weights")
    repository = config.hf_hub_id + (f"{name.partition('.')[0]}.{config.tag}" if config.hf_hub_id.endswith("/") else "")
    cached = try_to_load_from_cache(repository, "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    try:
        # One short question first: the download itself would retry for half a minute on a node with no network.
        size = get_hf_file_metadata(hf_hub_url(repository, "model.safetensors"), timeout=_HUB_TIMEOUT).size
        log.info(f"downloading the weights of {name} ({(size or 0) >> 20} MB)")
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # The hub client passes on the errors of whichever HTTP library it uses.
        raise InputError(
            f"{name}: its weights cannot be fetched ({type(error).__name__}); download model.safetensors "
            f"from huggingface.co/{repository} on another machine and give it with --weights"
        ) from error
