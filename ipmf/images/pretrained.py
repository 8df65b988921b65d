"""Fetches the pretrained networks that translating photographs relies on."""

from pathlib import Path

from ipmf import background
from ipmf.extras import announce_hub

FILE = "model.safetensors"
IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
"""The mean and spread of each channel on [0, 1] that their weights expect."""
_PATIENCE = 15  # Seconds to wait for the Hub to answer.


def download(name: str, revision: str | None = None) -> Path:
    """Return the weights of a Hugging Face repository, from the cache if they are there."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

    if isinstance(cached := try_to_load_from_cache(name, FILE, revision=revision), str):
        return Path(cached)
    announce_hub(name)
    # A download behind a firewall that drops packets would retry for minutes.
    url = hf_hub_url(name, FILE, revision=revision)
    background.within(_PATIENCE, lambda: get_hf_file_metadata(url, timeout=_PATIENCE))
    return Path(hf_hub_download(name, FILE, revision=revision))
