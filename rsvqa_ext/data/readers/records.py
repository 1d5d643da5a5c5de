"""Reading the JSON files that data sets come in."""

from pathlib import Path
from typing import TypeVar

import msgspec

from rsvqa_ext.errors import InputError

Content = TypeVar("Content")


def read_json(path: Path, content: type[Content]) -> Content:
    """Only the fields that `content` names are kept, which makes a million records quick."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=content, strict=False)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}; download it") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}; download it again") from error
