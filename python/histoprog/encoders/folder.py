"""An encoder's folder: config.json, which says what the network is, and model.safetensors."""

import json
from pathlib import Path
from typing import Any

from histoprog.artefacts.files import atomically
from histoprog.encoders.table import CONFIG, ENCODERS, EncoderRow

Config = dict[str, Any]
PREPROCESSOR = "preprocessor"
"""The key under which config.json takes in transformers' preprocessor_config.json."""
_OURS = "histoprog"


class WrongWeightsError(Exception):
    """The message is for users."""


def read_config(folder: Path) -> Config:
    return dict(json.loads((folder / CONFIG).read_bytes()))


def write_config(folder: Path, config: Config) -> None:
    with atomically(folder / CONFIG) as draft:
        draft.write_text(json.dumps(config, indent=1), encoding="utf-8")


def write_row(folder: Path, row: EncoderRow) -> None:
    write_config(folder, {_OURS: row.model_dump(mode="json")})


def describe(encoder: str, config: Config) -> EncoderRow:
    """Return the table's row if the config fits it, and otherwise what the config itself says."""
    row = ENCODERS.get(encoder)
    if row and not _fits(row, config):
        source = f"Download {row.hub}" if row.hub else "Write the output of `histoprog convert-hpl`"
        raise WrongWeightsError(
            f"the files of --weights are not those of {encoder}. "
            f"{source} into it, or name their own --encoder."
        )
    if row and row.hub:
        return row
    try:
        if _OURS in config:
            return EncoderRow.model_validate(config[_OURS])
        return _of_transformers(config) if "model_type" in config else _of_timm(config)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise WrongWeightsError(
            f"the {CONFIG} of {encoder} describes no image model of timm, transformers or "
            f"histoprog (at {error}). `histoprog fetch-encoder` writes a folder that does."
        ) from None


def _fits(row: EncoderRow, config: Config) -> bool:
    if row.library == "hpl":
        return isinstance(own := config.get(_OURS), dict) and own.get("library") == "hpl"
    if row.library == "timm":
        return config.get("architecture") == row.architecture
    return config.get("hidden_size") == (row.width or 0) // (2 if row.pooling == "cls+mean" else 1)


def _of_timm(config: Config) -> EncoderRow:
    architecture, trained = config["architecture"], config.get("pretrained_cfg", config)
    side = trained["input_size"][-1]
    arguments = {"num_classes": config.get("num_classes", 0)}
    arguments |= {"img_size": side} if trained.get("fixed_input_size") else {}
    return EncoderRow(
        library="timm",
        architecture=architecture,
        arguments=arguments | config.get("model_args", {}),
        pooling="own",
        input_px=side,
        mean=trained["mean"],
        deviation=trained["std"],
    )


def _of_transformers(config: Config) -> EncoderRow:
    if PREPROCESSOR not in config:
        raise WrongWeightsError(
            f"a transformers model's {CONFIG} does not say how it normalises pixels. Run "
            "`histoprog fetch-encoder local --source FOLDER --out DIR` on a folder that also has "
            "preprocessor_config.json, and pass DIR as --weights."
        )
    told = config[PREPROCESSOR]
    side = told.get("do_center_crop") and told.get("crop_size") or told["size"]  # noqa: RUF021
    normalised = told.get("do_normalize", True)
    return EncoderRow(
        library="transformers",
        pooling="own",
        input_px=min(filter(None, side.values())) if isinstance(side, dict) else side,
        mean=told["image_mean"] if normalised else (0, 0, 0),
        deviation=told["image_std"] if normalised else (1, 1, 1),
    )
