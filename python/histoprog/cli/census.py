from pathlib import Path

from histoprog.cli.options import AtlasFile, JobText, Out, ProfileFiles


def census(job: JobText, atlas: AtlasFile, profiles: ProfileFiles, out: Out = Path()) -> None:
    """Tabulate the final clusters and each patient's mix of them, in tables/ and census.json."""
    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.jobs import CensusJob
    from histoprog.artefacts.profiles import Profiles
    from histoprog.atlas.census import take_census

    task = CensusJob.model_validate_json(job.read())
    counted = take_census(task, Atlas.read(atlas), Profiles(profiles), out / "tables")
    counted.write(out / "census.json")
