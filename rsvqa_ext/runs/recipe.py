"""Every setting of a run."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from rsvqa_ext.data import DataSettings, Pixels
from rsvqa_ext.data.views import VIEWS
from rsvqa_ext.features import FeatureSettings
from rsvqa_ext.models import ModelSettings

Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Precision = Literal["auto", "float32", "bfloat16", "float16"]

# The settings that name a file or a folder.
PATHS = ("backbone_weights", "start_from", "features.region_files", "model.question.word_vectors")


class CurriculumSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Self-paced curriculum learning."""

    enabled: bool = True
    warmup: Count | None = None  # epochs under the prior; by default a twentieth of all
    threshold: Share = 0.3


class Recipe(DataSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults here never change, as stored runs rely on them; `easy2hard.toml` may."""

    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    train_splits: Annotated[tuple[str, ...], Meta(min_length=1)] = ("train",)
    val_split: str | None = "val"
    train_fraction: Annotated[float, Meta(gt=0, le=1)] = 1.0  # of the images, drawn by `seed`
    folds: Annotated[int, Meta(ge=2)] | None = None  # of the training and validation scenes
    fold: Count = 1  # the one that is held out
    max_words: Count | None = None  # longer questions are cut; by default only VQA-v2's, to 14
    bands: tuple[int, ...] | None = None
    range: tuple[float, float] | None = None
    views: Annotated[int, Meta(ge=1, le=VIEWS)] | Literal["auto"] = 1  # flips and turns to train on
    backbone: str = "resnet50.a1_in1k"
    backbone_weights: str | None = None
    start_from: str | None = None  # another run, whose best weights this one starts with

    epochs: Count = 30
    patience: Count | None = None  # stop after this many epochs without a better validation score
    batch_size: Count = 280  # questions in one update, over all passes and processes
    min_updates: Count = 1  # in an epoch; a small data set gets smaller batches to reach it
    accumulation: Count = 1  # passes that an update is cut into, to save memory
    questions_per_image: Count = 20
    loss: Literal["auto", "cross_entropy", "binary_cross_entropy"] = "auto"
    learning_rate: Annotated[float, Meta(gt=0, le=1e6)] = 1e-3
    schedule: Literal["constant", "cosine"] = "constant"
    ramp: Share = 0.0  # of the updates, over which the rate rises from zero
    weight_decay: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    clip_norm: Annotated[float, Meta(gt=0)] | None = None
    precision: Precision = "auto"
    cuda_graph: bool = False

    curriculum: CurriculumSettings = CurriculumSettings()
    features: FeatureSettings = FeatureSettings()
    model: ModelSettings = ModelSettings()

    def __post_init__(self) -> None:
        Pixels(self.bands, self.range)  # which checks them
        if len(set(self.train_splits)) < len(self.train_splits):
            raise ValueError(f"train_splits names a split twice: {', '.join(self.train_splits)}")
        if self.features.regions == "files" and self.views not in (1, "auto"):
            raise ValueError("regions from files cannot be flipped or turned; set views to 1")
        if self.fold > (self.folds or 1):
            raise ValueError(f"there is no fold {self.fold}; set folds to the number of folds")

    @property
    def pixels(self) -> Pixels:
        return Pixels(self.bands, self.range)

    @property
    def warmup(self) -> int:
        return self.curriculum.warmup or max(1, self.epochs // 20)

    @property
    def validates(self) -> bool:
        """A split that is trained on cannot also choose the best epoch."""
        trained = {self.val_split, "all"} & {*self.train_splits}
        return self.val_split is not None and not trained and self.folds is None

    @property
    def folded_splits(self) -> tuple[str, ...]:
        """What cross-validation deals into folds."""
        if "all" in self.train_splits:
            return ("all",)
        return tuple(sorted({*self.train_splits, *filter(None, [self.val_split])}))
