"""Epochs as TensorBoard events."""

import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from rsvqa_ext.runs.epochs import Epoch


def append_events(path: Path, epochs: Sequence[Epoch]) -> None:
    """Written in the caller's thread, unlike SummaryWriter's, so that a full disk is noticed."""
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    with closing(RecordWriter(path.open("ab"))) as writer:
        for epoch in epochs:
            event = Event(wall_time=time.time(), step=epoch.epoch)
            for name, value in msgspec.structs.asdict(epoch).items():
                if isinstance(value, dict):
                    for kind, figure in value.items():
                        event.summary.value.add(tag=f"{name}/{kind}", simple_value=figure)
                elif value is not None and name != "epoch":
                    event.summary.value.add(tag=name, simple_value=value)
            writer.write(event.SerializeToString())
