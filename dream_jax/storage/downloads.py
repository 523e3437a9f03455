"""Downloads a file once, into the cache."""

import hashlib
import http.client
import shutil
import urllib.request

from etils import epath
from tqdm import tqdm

from dream_jax.errors import UserError
from dream_jax.storage import files

_TIMEOUT_SECONDS = 30


def download(url: str, sha256: str | None, cure: str) -> epath.Path:
    """Fails at once, with `cure`. TFDS's downloader would retry for minutes with no network."""
    name = url.rpartition("/")[2]
    key = sha256 or hashlib.sha256(url.encode()).hexdigest()
    path = files.cache_folder("downloads") / key[:16] / name
    if path.exists():
        return path
    try:
        with files.replacing(path) as scratch:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                size = response.length
                progress = tqdm.wrapattr(response, "read", size, desc=name, disable=None)
                with progress as source, scratch.open("wb") as target:
                    shutil.copyfileobj(source, target)
            if size and files.size(scratch) != size:
                raise OSError("the connection closed early")
            if sha256 and files.sha256(scratch) != sha256:
                raise OSError("the file does not match its checksum")
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"Cannot download {url} ({error}). {cure}") from None
    return path
