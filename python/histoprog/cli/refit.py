from pathlib import Path

from histoprog.cli.options import Atlases, JobText, Out, ProfileFiles, progress


def refit(
    job: JobText, profiles: ProfileFiles, atlases: Atlases, out: Out = Path("refits.json")
) -> None:
    """Test one arm by refitting it on shuffled outcomes, and on specimens of equal size."""
    from histoprog.artefacts.atlas import read_atlases
    from histoprog.artefacts.cohort import FINAL
    from histoprog.artefacts.jobs import RefitJob
    from histoprog.artefacts.profiles import Profiles
    from histoprog.evaluation import refits
    from histoprog.models.arms import ARMS
    from histoprog.models.profiling import viewpoint

    task, described = RefitJob.model_validate_json(job.read()), Profiles(profiles)
    learned, folds = read_atlases(atlases), sorted({s.fold for s in task.specimens})
    own = {fold: learned.get(FINAL if task.shared_atlas else fold) for fold in folds}
    seen = {fold: viewpoint(ARMS[task.arm], atlas, None) for fold, atlas in own.items()}
    views = {fold: described[each.name] for fold, each in seen.items() if each}
    rounds = progress(range(task.settings.permutations), "Shuffling")
    refits.refit(task, views, rounds).write(out)
