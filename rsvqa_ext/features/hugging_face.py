"""Loading through the optional `transformers`: quietly, and with errors that name the setting."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from rsvqa_ext.errors import InputError


@contextmanager
def loading(setting: str, name: str) -> Iterator[None]:
    """Import from `transformers` inside this."""
    try:
        from transformers.utils import logging
    except ImportError as error:
        raise InputError(
            f"{setting} '{name}' needs pip install 'rsvqa-ext[transformers]'"
        ) from error
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # transformers and the hub's client raise many kinds
        raise InputError(f"{setting} '{name}' could not be loaded ({str(error)[:300]})") from error
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def whole_model(model_class: Any, name: str) -> Any:
    """In float32. `transformers` would leave the weights that a checkpoint lacks random."""
    model, report = model_class.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise ValueError(f"it lacks {len(missing)} weights, such as '{missing[0]}'")
    return model
