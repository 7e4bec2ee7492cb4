from pathlib import Path

from histoprog.cli.options import JobText, Out, Sources, progress, staged


def import_features(job: JobText, files: Sources, out: Out = Path()) -> None:
    """Check a batch of embeddings made elsewhere, and copy them into features/ and statuses/."""
    from histoprog.artefacts.embeddings import embeddings_in
    from histoprog.artefacts.jobs import SourcesJob
    from histoprog.encoders import imported

    (out / "features").mkdir(parents=True, exist_ok=True)
    sources = SourcesJob.model_validate_json(job.read()).sources
    for number, source in enumerate(progress(sources, "Importing"), 1):
        target = out / "features" / f"{source.key}.h5"
        status = imported.import_features(staged(files, number), source.mpp, target)
        status.write(out / "statuses" / f"{source.key}.json")
    placed = (e for _, e in embeddings_in(out / "features") if e.placed)
    (out / "placed.txt").write_text("".join(f"{e.path.name}\n" for e in placed))
