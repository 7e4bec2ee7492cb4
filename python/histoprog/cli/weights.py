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
    from histoprog.encoders.weights import WrongWeightsError, copy_weights, fetch_weights

    encoder = WeightsJob.model_validate_json(job.read()).encoder
    if local:
        try:
            return copy_weights(encoder, local, out)
        except WrongWeightsError as error:
            fail(error)
    try:
        return fetch_weights(encoder, out)
    except OSError as error:
        fail(
            f"the weights of {encoder} could not be fetched from Hugging Face. Without a network, "
            f"download them elsewhere and pass their folder as --weights. {error}"
        )
