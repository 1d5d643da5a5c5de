"""Everything that the report says about one run."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import msgspec
from PIL import Image

from rsvqa_ext.apps.drawing.display import for_display
from rsvqa_ext.apps.drawing.palette import SERIES, series_colours
from rsvqa_ext.apps.opening import RunSource, opened
from rsvqa_ext.apps.reporting.charts import Chart, curves_by_type, line_chart
from rsvqa_ext.data import read_picture
from rsvqa_ext.inference import Answerer, Evaluation
from rsvqa_ext.inference.answerer import Location
from rsvqa_ext.inference.mistakes import Confusion, Mistake, confident_mistakes, confusions
from rsvqa_ext.inference.scores import UNTYPED
from rsvqa_ext.runs import Epoch, Manifest, best_epoch
from rsvqa_ext.runs.loading import flatten

MISTAKES = 8
THUMBNAIL = 320


@dataclass
class Findings:
    """Without an `evaluation`, the data is gone and only the run's own records are here."""

    path: Path
    manifest: Manifest
    epochs: list[Epoch]
    evaluation: Evaluation | None = None
    data: str = ""  # the name of what was scored
    counts: dict[str, int] = field(default_factory=dict)  # questions of each type
    confusions: list[Confusion] = field(default_factory=list)
    mistakes: list[tuple[Mistake, Image.Image]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def best(self) -> Epoch:
        return best_epoch(self.epochs)

    @property
    def speed(self) -> float:
        return median(epoch.questions_per_second for epoch in self.epochs)

    @property
    def duration(self) -> str:
        seconds = sum(epoch.seconds for epoch in self.epochs)
        if seconds < 100:
            return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"
        return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"

    @property
    def settings(self) -> dict[str, str]:
        """By dotted key, without the table of the architecture that is not used."""
        recipe = self.manifest.recipe
        used = "model.architecture", "model.question.", f"model.{recipe.model.architecture}."
        return {
            key: value if isinstance(value, str) else _spelled(value)
            for key, value in flatten(msgspec.to_builtins(recipe)).items()
            if not key.startswith("model.") or key.startswith(used)
        }

    @property
    def warmup(self) -> int:
        return self.manifest.recipe.warmup if self.manifest.recipe.curriculum.enabled else 0

    def type_charts(self) -> tuple[Chart | None, Chart | None]:
        """Figures 4 and 5 of Yuan et al. (2022), for the most frequent types."""
        admitted = curves_by_type(self.epochs, lambda epoch: epoch.admitted)
        accuracy = curves_by_type(self.epochs, lambda epoch: epoch.val_by_type)
        kinds = sorted(admitted | accuracy, key=lambda kind: -self.counts.get(kind, 0))
        colours = series_colours(sorted(kinds[: len(SERIES)]))
        return (
            line_chart(admitted, colours, whole=1, from_zero=True, shaded=self.warmup),
            line_chart(accuracy, colours, whole=100, shaded=self.warmup),
        )


def gather(run: RunSource, data: Location | None, split: str | None) -> Findings:
    answerer = opened(run)
    findings = Findings(answerer.run.path.resolve(), answerer.manifest, answerer.run.epochs())
    source = answerer.manifest.data.path if data is None else data
    if data is None and source is not None and not Path(source).exists():
        findings.notes.append("the run's data is gone, so it is not scored; name it with --data")
        answerer.reporter.note(*findings.notes)
    else:
        findings.data = "generated scenes" if source is None else Path(source).resolve().name
        _score(findings, answerer, data, split)
    return findings


def _score(
    findings: Findings, answerer: Answerer, data: Location | None, split: str | None
) -> None:
    examination = answerer.examine(data, split)
    findings.evaluation = examination.evaluation
    findings.notes += examination.notes
    findings.counts = Counter(kind or UNTYPED for kind in examination.questions.types.tolist())
    findings.confusions = confusions(examination, answerer.manifest)
    for mistake in confident_mistakes(examination, answerer.manifest, MISTAKES):
        image = Image.fromarray(read_picture(mistake.image, answerer.pixels).rgb)
        findings.mistakes.append((mistake, for_display(image, THUMBNAIL)[0]))


def _spelled(value: object) -> str:
    return "none" if value is None else msgspec.json.encode(value).decode()
