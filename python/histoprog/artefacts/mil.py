"""The settings of the attention networks, and what a trained one says about itself."""

from typing import Literal

from pydantic import Field

from histoprog.artefacts.files import Record
from histoprog.artefacts.settings import Seeded

Architecture = Literal["clam", "transmil", "dsmil"]


class MilSettings(Seeded):
    mil_epochs: int = Field(
        30, ge=1, description="Most passes of an attention network over its training bags"
    )
    mil_width: int = Field(
        512,
        ge=8,
        le=4096,
        multiple_of=8,
        description="Numbers that describe a tile inside an attention network; a multiple of 8",
    )
    mil_tiles: int = Field(
        4096, ge=1, description="Most tiles of a bag in one training step, drawn at random"
    )


class MilHeader(Record):
    """It is shared with the weights, so it holds no patient's ID or outcome."""

    architecture: Architecture
    settings: MilSettings
    input_width: int
    classes: list[str]
    """Empty for survival."""
    epoch: int
    """The one whose weights were kept."""
    validation_loss: float
