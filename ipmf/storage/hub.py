"""Models on the Hugging Face Hub: finding one by name, and writing a folder that is ready to upload."""

import json
import os
import re
from pathlib import Path

from ipmf.errors import InputError, first_line
from ipmf.extras import announce_hub
from ipmf.model import Model
from ipmf.storage import atomic, model_file

_REPOSITORY = re.compile(r"(hf://)?(?P<name>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>.+))?")
_CARD = """---
library_name: ipmf
tags:
- schrodinger-bridge
- {tag}
---

# A Schrödinger bridge

Trained with ipmf. Describe the two sides here, with the data's credit, held-out scores and limits.

```python
import ipmf

bridge = ipmf.load("OWNER/NAME")  # This repository.
y = bridge.sample(x, direction="forward", seed=0)
```

## Data and settings

```json
{description}
```
"""


def locate(model: str | os.PathLike[str]) -> Path:
    """Return a model's file or run folder, downloading an `owner/name` that cannot be a local path."""
    path = Path(model).expanduser()
    match = _REPOSITORY.fullmatch(model) if isinstance(model, str) else None
    if not match or (not match[1] and (path.parent.exists() or path.suffix == ".safetensors")):
        return path
    missing = "" if match[1] else f"{model} does not exist here. "
    from huggingface_hub import hf_hub_download

    if missing:
        announce_hub(str(model))
    try:
        return Path(hf_hub_download(match["name"], model_file.NAME_IN_RUN, revision=match["revision"]))
    except Exception as error:  # Its own errors, and those of whichever HTTP client it uses.
        raise InputError(
            f"{missing}Hugging Face gave no {model_file.NAME_IN_RUN} for {model} ({first_line(error)}). "
            "Check the name and the connection; a private repository needs `hf auth login`."
        ) from error


def export(model: Model, folder: Path, half: bool) -> None:
    if folder.is_file() or (folder.exists() and any(not p.name.startswith(".") for p in folder.iterdir())):
        raise InputError(f"{folder} is not empty, and nothing is overwritten. Choose a new or empty folder.")
    description = model_file.describe_for_others(model)
    # A table's range is left out, since in formats 1 and 2 it is two rows' own values.
    shown = {"data": model.space.describe(with_range=False)}
    shown |= {name: description[name] for name in ("codec", "network", "iterations", "settings")}
    model_file.save(model, folder / model_file.NAME_IN_RUN, half)
    # JSON escapes line breaks, so no name of the user's can close the fence.
    card = _CARD.format(tag=model.space.hub_tag, description=json.dumps(shown, indent=2))
    atomic.write(folder / "README.md", card)
