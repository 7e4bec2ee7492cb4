from pathlib import Path

from histoprog.cli.options import AtlasFile, JobText, Out


def match(job: JobText, atlas: AtlasFile, out: Out = Path("misfits.txt")) -> None:
    """Write the reasons, if there are any, why the cluster review does not fit the atlas."""
    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.jobs import MatchJob

    review = MatchJob.model_validate_json(job.read()).review
    out.write_text("\n".join(Atlas.read(atlas).misfits(review)), encoding="utf-8")
