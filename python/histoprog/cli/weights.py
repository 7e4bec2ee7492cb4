from pathlib import Path

from histoprog.cli.options import JobText, Out, fail


def weights(job: JobText, out: Out = Path("weights")) -> None:
    """Fetch the encoder's weights from Hugging Face, or from its local cache."""
    from histoprog.artefacts.jobs import WeightsJob
    from histoprog.encoders.weights import fetch_weights

    encoder = WeightsJob.model_validate_json(job.read()).encoder
    try:
        fetch_weights(encoder, out)
    except OSError as error:
        fail(f"the weights of {encoder} could not be fetched from huggingface.co. {error}")
