from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out, fail


def weights(
    job: JobText,
    local: Annotated[Path | None, typer.Option(help="Take them from this folder")] = None,
    out: Out = Path("weights"),
) -> None:
    """Fetch the encoder's weights from Hugging Face or its cache, or check a local copy."""
    from histoprog.artefacts.jobs import WeightsJob
    from histoprog.encoders.folder import WrongWeightsError
    from histoprog.encoders.weights import copy_weights, fetch_weights

    encoder = WeightsJob.model_validate_json(job.read()).encoder
    try:
        return copy_weights(encoder, local, out) if local else fetch_weights(encoder, out)
    except WrongWeightsError as error:
        fail(error)
