"""`rsvqa train`."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from rsvqa_ext.apps import options


def train(
    out: Annotated[Path, Option(metavar="RUN", help="The run folder to write.")],
    data: options.DataOrScenes = None,
    recipe: options.RecipeName = None,
    assignments: options.Assignments = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    bands: options.Bands = None,
    range: options.Range = None,
    device: options.Device = None,
    quiet: options.Quiet = False,
) -> None:
    """Train a model, and keep its best weights in a run folder."""
    from rsvqa_ext.runs import best_epoch
    from rsvqa_ext.training import Trainer

    settings = options.read_settings(assignments, bands, range)
    trainer = Trainer(
        data, out=out, recipe=recipe, settings=settings, device=device, resume=resume, quiet=quiet
    )
    speaks = os.environ.get("RANK", "0") == "0"
    try:
        best = best_epoch(trainer.fit())
    except KeyboardInterrupt:
        if speaks:
            again = f"rsvqa train --out {shlex.quote(str(out))} --resume"
            advice = again if trainer.run.exists() else "the same command"
            print(f"\nStopped. To go on from here, run {advice}", file=sys.stderr)
        raise
    if speaks:
        score = "" if best.val_accuracy is None else f", validation {best.val_accuracy:.2f}%"
        print(f"{out}: kept epoch {best.epoch}{score}")
