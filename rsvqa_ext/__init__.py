"""Visual question answering on satellite and aerial images, on fused kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsvqa_ext.errors import InputError

if TYPE_CHECKING:
    from rsvqa_ext.data import download
    from rsvqa_ext.inference import load
    from rsvqa_ext.training import Curriculum, Trainer, extract

__version__ = "0.1.0"
__all__ = ["Curriculum", "InputError", "Trainer", "download", "extract", "load"]

# Imported on first use, so that `rsvqa --help` does not wait for torch.
_HOMES = {
    "Curriculum": "training",
    "Trainer": "training",
    "download": "data",
    "extract": "training",
    "load": "inference",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
