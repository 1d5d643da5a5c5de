"""Visual question answering on satellite and aerial images, on fused kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rsvqa_ext.errors import InputError

if TYPE_CHECKING:
    from rsvqa_ext.apps.explaining import explain
    from rsvqa_ext.apps.mapping import map_scene
    from rsvqa_ext.apps.reporting import report
    from rsvqa_ext.apps.web import serve as serve
    from rsvqa_ext.apps.web import serving as serving
    from rsvqa_ext.data import download
    from rsvqa_ext.inference import load
    from rsvqa_ext.training import Curriculum, Trainer, compare, extract

__version__ = "0.2.0"
__all__ = [
    "Curriculum",
    "InputError",
    "Trainer",
    "compare",
    "download",
    "explain",
    "extract",
    "load",
    "map_scene",
    "report",
]

# Imported on first use, so that `rsvqa --help` does not wait for torch.
_HOMES = {
    "Curriculum": "training",
    "Trainer": "training",
    "compare": "training",
    "download": "data",
    "explain": "apps.explaining",
    "extract": "training",
    "load": "inference",
    "map_scene": "apps.mapping",
    "report": "apps.reporting",
    "serve": "apps.web",  # these two need Gradio, so `import *` leaves them out
    "serving": "apps.web",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
