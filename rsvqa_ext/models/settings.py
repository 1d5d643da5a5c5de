"""The `[model]` table of a recipe."""

from typing import Annotated, Literal

import msgspec

Size = Annotated[int, msgspec.Meta(ge=1)]
Probability = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class QuestionSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a question's words become vectors."""

    embedding: Size = 300
    word_vectors: str | None = None  # a GloVe text file that the embedding starts from
    encoder: str | None = None  # a frozen Hugging Face encoder, in place of the embedding

    def __post_init__(self) -> None:
        if self.word_vectors and self.encoder:
            raise ValueError("set either word_vectors or encoder, not both")


class EasyToHardSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Easy-to-Hard. Without `cga` and `cst` it is the baseline of Lobry et al."""

    cga: bool = True
    cst: bool = True
    image: bool = True  # false answers from the question alone
    readout: Literal["mean", "flatten"] = "mean"
    visual_norm: bool = True  # a layer norm before the visual tanh; the paper has none
    # Multiplies what CGA's query and CST's locator read. The paper's 1 leaves it a vector of about
    # unit length, too faint to move the crops in a short run.
    mixed_gain: Annotated[float, msgspec.Meta(gt=0, le=1e3)] = 1.0
    # Without it, attention is as sharp as the backbone's values are large, and can stick to a cell.
    key_norm: bool = False
    counter: bool = False  # a second opinion, from learned counts; not in the paper
    channels: Size = 256
    crops: Size = 2
    gru: Size = 512
    fusion: Size = 1200
    hidden: Size = 256
    dropout: Probability = 0.5

    def __post_init__(self) -> None:
        if self.channels % self.crops:
            raise ValueError(
                f"channels ({self.channels}) must be a multiple of crops ({self.crops})"
            )


class JgrcanSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """JGRCAN, by default at the paper's sizes."""

    grid: bool = True
    regions: bool = True
    width: Size = 512
    heads: Size = 8
    layers: Size = 4
    feed_forward: Size = 2048
    fusion: Size = 1024
    dropout: Probability = 0.1

    def __post_init__(self) -> None:
        if self.width % self.heads or self.width % 2:
            raise ValueError(
                f"width ({self.width}) must be even and a multiple of heads ({self.heads})"
            )
        if not (self.grid or self.regions):
            raise ValueError("grid and regions cannot both be false")


class ModelSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`architecture` names the table below that is used."""

    architecture: Literal["easy2hard", "jgrcan"] = "easy2hard"
    question: QuestionSettings = QuestionSettings()
    easy2hard: EasyToHardSettings = EasyToHardSettings()
    jgrcan: JgrcanSettings = JgrcanSettings()
