"""The run folder. Each file is JSON or safetensors, and is replaced whole or not at all."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import filelock
import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from rsvqa_ext.errors import InputError
from rsvqa_ext.runs.epochs import Epoch, best_epoch
from rsvqa_ext.runs.events import append_events
from rsvqa_ext.runs.manifest import FORMAT, Manifest

T = TypeVar("T")
Tensors = Mapping[str, Tensor]
Temperature = Annotated[float, msgspec.Meta(gt=0)]

MANIFEST = "run.json"
SEEN = "seen-images.json"
WEIGHTS = "weights.safetensors"
STATE = "state.safetensors"
METRICS = "metrics.jsonl"
EVENTS = "tensorboard"


class State(NamedTuple):
    """Training as it stood at the end of an epoch."""

    epochs: list[Epoch]
    parts: Mapping[str, Tensors]  # "model", and whatever else the trainer needs


class _Version(msgspec.Struct):
    format: int


class Run:
    """A folder that holds a run, or is about to."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self._events = self.path / EVENTS / f"events.out.tfevents.{time.time_ns()}"

    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def manifest(self) -> Manifest:
        if not self.exists():
            found = f"has no {MANIFEST}" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {found}; give the folder that `rsvqa train --out` wrote")
        version = self._read_json(MANIFEST, _Version).format
        if version > FORMAT:
            raise InputError(
                f"{self.path} is in run format {version}, and this release reads up to {FORMAT}; "
                "upgrade rsvqa-ext"
            )
        return self._read_json(MANIFEST, Manifest)

    def seen_images(self) -> set[str]:
        """The digests of the images that the run was trained or selected on."""
        return self._read_json(SEEN, set[str])

    def epochs(self) -> list[Epoch]:
        """The lines of `metrics.jsonl`."""
        with self._reading(METRICS) as path:
            return msgspec.json.Decoder(Epoch).decode_lines(path.read_bytes())

    def weights(self) -> Tensors:
        """The model's, from its best epoch so far."""
        return self.calibrated_weights()[0]

    def calibrated_weights(self) -> tuple[Tensors, float | None]:
        """With their temperature, which shares their file so that the two always match."""
        if not (self.path / WEIGHTS).exists() and not (self.path / METRICS).exists():
            raise InputError(
                f"{self.path} has not finished an epoch; wait for one, or if training was stopped "
                f"continue it with `rsvqa train --out {self.path} --resume`"
            )
        with self._reading(WEIGHTS) as path, safe_open(path, "pt") as file:
            stored = (file.metadata() or {}).get("temperature", "null")
            temperature = msgspec.json.decode(stored, type=Temperature | None)
            return {key: file.get_tensor(key) for key in file.keys()}, temperature  # noqa: SIM118

    def restore(self, model: nn.Module, weights: Tensors) -> None:
        """Load weights that came from this run."""
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            cause = str(error).splitlines()[1].strip()[:300]
            raise InputError(f"the weights in {self.path} do not fit the model: {cause}") from None

    def checkpoint(self, manifest: Manifest) -> Path | None:
        """The run's own copy of `backbone_weights`."""
        source = manifest.features.checkpoint
        return None if source is None else self.path / f"backbone-weights{Path(source).suffix}"

    def state(self) -> State | None:
        """None until the first epoch has ended."""
        if not any((self.path / name).exists() for name in (STATE, WEIGHTS, METRICS)):
            return None
        parts: dict[str, dict[str, Tensor]] = {}
        with self._reading(STATE) as path, safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                part, _, name = key.partition("/")
                parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
            epochs = (file.metadata() or {}).get("epochs", "")
            return State(msgspec.json.decode(epochs, type=list[Epoch]), parts)

    def check_vacant(self) -> None:
        """Refuses a folder in which a new run would overwrite something."""
        if self.exists():
            raise InputError(
                f"{self.path} already holds a run; choose another --out, or add --resume to go on"
            )
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; give --out a folder's name")
        for name in (WEIGHTS, STATE, METRICS, EVENTS):
            if (self.path / name).exists():
                raise InputError(f"{self.path} already has a {name}; choose another --out")

    def check_spared(self, out: Path) -> None:
        """Refuses an output that would replace a file of this run, or its training table."""
        own = (self.path / name for name in (MANIFEST, SEEN, METRICS))
        for path in filter(None, (*own, self.manifest().data.path)):
            if Path(path).resolve() == out.resolve():
                raise InputError(f"the run {self.path} needs {out}; give the output another name")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The right to write, which ends with the process however it ends."""
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        with self._writing(self.path):
            try:
                lock.acquire()
            except filelock.Timeout:
                raise InputError(f"{self.path} is being trained by another process") from None
        try:
            yield
        finally:
            lock.release()

    def create(self, manifest: Manifest, seen_images: Sequence[str]) -> None:
        self.check_vacant()
        source, copy = manifest.features.checkpoint, self.checkpoint(manifest)
        if source and copy:
            self._replace(copy.name, lambda path: shutil.copyfile(source, path))
        self._write(SEEN, msgspec.json.encode(sorted(set(seen_images))))
        self.write_manifest(manifest)

    def discard_untrained(self, manifest: Manifest) -> None:
        """Undo `create` unless an epoch was saved, so that a corrected command can use the name."""
        if not (self.path / STATE).exists():
            for path in filter(
                None, (self.path / MANIFEST, self.path / SEEN, self.checkpoint(manifest))
            ):
                path.unlink(missing_ok=True)

    def write_manifest(self, manifest: Manifest) -> None:
        encoded = msgspec.json.encode(msgspec.structs.replace(manifest, format=FORMAT))
        self._write(MANIFEST, msgspec.json.format(encoded) + b"\n")

    def save(self, state: State) -> None:
        """Commit an epoch. If this is cut short, the old state or the new one is whole."""
        tensors = {
            f"{part}/{name}": tensor
            for part, named in state.parts.items()
            for name, tensor in named.items()
        }
        self._write_tensors(STATE, tensors, {"epochs": msgspec.json.encode(state.epochs).decode()})
        self.publish(state)

    def publish(self, state: State) -> None:
        """Bring every other file up to a state that has been committed."""
        if best_epoch(state.epochs) is state.epochs[-1]:
            temperature = msgspec.json.encode(state.epochs[-1].temperature).decode()
            self._write_tensors(WEIGHTS, state.parts["model"], {"temperature": temperature})
        self._write(METRICS, msgspec.json.Encoder().encode_lines(state.epochs))
        with self._writing(self._events):
            if self._events.exists():
                append_events(self._events, state.epochs[-1:])
                return
            self._events.parent.mkdir(exist_ok=True)
            for earlier in self._events.parent.glob("events.out.tfevents.*"):
                earlier.unlink()  # it may end in the middle of a record
            append_events(self._events, state.epochs)

    def _read_json(self, name: str, kind: type[T]) -> T:
        with self._reading(name) as path:
            return msgspec.json.decode(path.read_bytes(), type=kind)

    def _write_tensors(self, name: str, tensors: Tensors, metadata: dict[str, str]) -> None:
        # Copies, because safetensors refuses tensors that share memory, as tied weights do.
        copies = {
            key: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for key, tensor in tensors.items()
        }
        self._write(name, safetensors.torch.save(copies, metadata))

    def _write(self, name: str, content: bytes) -> None:
        self._replace(name, lambda path: path.write_bytes(content))

    def _replace(self, name: str, write: Callable[[Path], object]) -> None:
        partial = self.path / f".{name}.partial"
        with self._writing(self.path / name):
            try:
                write(partial)
                with partial.open("rb+") as file:
                    os.fsync(file.fileno())
                partial.replace(self.path / name)
            finally:
                partial.unlink(missing_ok=True)

    @contextmanager
    def _reading(self, name: str) -> Iterator[Path]:
        path = self.path / name
        try:
            yield path
        except FileNotFoundError:
            raise InputError(f"{path} is missing; copy the whole run folder") from None
        except (OSError, SafetensorError, msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is damaged ({error}); copy it again, or train anew") from None

    @contextmanager
    def _writing(self, path: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            advice = "put that right, then add --resume" if self.exists() else "change --out"
            raise InputError(f"cannot write {path}: {error.strerror}; {advice}") from error
