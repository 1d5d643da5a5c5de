"""Where things that can be made again are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """`RSVQA_CACHE`, or else the platform's cache folder. It may not exist yet."""
    chosen = os.environ.get("RSVQA_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("rsvqa-ext")
