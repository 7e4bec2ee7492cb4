"""How tiles become embeddings."""

from typing import Literal

from pydantic import Field

from histoprog.artefacts.files import Record

Precision = Literal["auto", "float32", "bfloat16", "float16"]
Stain = Literal["none", "reinhard", "macenko"]


class EncoderSettings(Record):
    encoder: str = Field(
        "dinov2-small", description="Network that embeds the tiles; see `histoprog encoders`"
    )
    precision: Precision = Field(
        "auto", description="Arithmetic of the encoder; auto takes 16 bits where they are faster"
    )
    stain: Stain = Field("none", description="Stain normalisation of each slide before embedding")
    embedding_norm: Literal["none", "l2"] = Field(
        "none", description="With l2, every embedding is scaled to length 1"
    )
