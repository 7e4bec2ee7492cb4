from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import JobText, Out


def freeze(
    job: JobText,
    tally: Annotated[Path, typer.Option(help="tally.json from `tally`")],
    out: Out = Path("model.json"),
) -> None:
    """Write the model's card: what a new cohort has to match, and which slides are not new."""
    from histoprog.artefacts.jobs import FreezeJob
    from histoprog.artefacts.tally import Tally
    from histoprog.models.card import complete_card

    complete_card(FreezeJob.model_validate_json(job.read()), Tally.read(tally)).write(out)
