from pathlib import Path

from histoprog.cli.options import Atlases, JobText, Out, Profiles, progress


def refit(
    job: JobText, profiles: Profiles, atlases: Atlases, out: Out = Path("refits.json")
) -> None:
    """Test one arm by refitting it on shuffled outcomes, and on specimens of equal size."""
    from histoprog.artefacts.atlas import read_atlases
    from histoprog.artefacts.jobs import RefitJob
    from histoprog.artefacts.profiles import read_profiles
    from histoprog.evaluation import refits

    task = RefitJob.model_validate_json(job.read())
    rounds = progress(range(task.settings.permutations), "Shuffling")
    refits.refit(task, read_profiles(profiles), read_atlases(atlases), rounds).write(out)
