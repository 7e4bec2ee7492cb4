from pathlib import Path

from histoprog.cli.options import AtlasFile, JobText, Out, ProfileFiles, working


def effects(job: JobText, atlas: AtlasFile, profiles: ProfileFiles, out: Out = Path()) -> None:
    """Estimate each final cluster's hazard and odds ratios, in effects.json and effects.csv."""
    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.evaluation import Effect
    from histoprog.artefacts.jobs import EffectsJob
    from histoprog.artefacts.profiles import Profiles
    from histoprog.artefacts.tables import write_records
    from histoprog.evaluation.effects import cluster_effects

    task = EffectsJob.model_validate_json(job.read())
    with working("Estimating"):
        found = cluster_effects(task, Profiles(profiles), Atlas.read(atlas))
    found.write(out / "effects.json")
    write_records(out / "effects.csv", Effect, found.rows)
