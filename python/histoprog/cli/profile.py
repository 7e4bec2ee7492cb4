from pathlib import Path

from histoprog.cli.options import Atlases, Features, JobText, Out, progress


def profile(
    job: JobText, features: Features, atlases: Atlases, out: Out = Path("profile.h5")
) -> None:
    """Count a batch's tiles by phenotype in every fold's atlas, and sum their embeddings."""
    from histoprog.artefacts.atlas import read_atlases
    from histoprog.artefacts.embeddings import embeddings_in
    from histoprog.artefacts.jobs import Job
    from histoprog.artefacts.profiles import write_profiles
    from histoprog.atlas import assignment

    Job.model_validate_json(job.read())
    every_fold = list(read_atlases(atlases).values())
    batch = progress(list(embeddings_in(features)), "Counting")
    write_profiles(out, {key: assignment.profile(tiles, every_fold) for key, tiles in batch})
