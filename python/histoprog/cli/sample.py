from pathlib import Path

from histoprog.cli.options import Features, JobText, Out, progress


def sample(job: JobText, features: Features, out: Out = Path("sample.h5")) -> None:
    """Draw the random tiles of a batch that atlases are made from."""
    from histoprog.artefacts.embeddings import embeddings_in
    from histoprog.artefacts.jobs import SampleJob
    from histoprog.artefacts.samples import SamplesHeader, write_samples
    from histoprog.atlas.sampling import sample_specimen

    settings = SampleJob.model_validate_json(job.read()).settings
    batch = dict(embeddings_in(features))
    header = SamplesHeader(
        settings=settings,
        origins={key: embeddings.header.origin for key, embeddings in batch.items()},
        tiles={key: embeddings.tiles for key, embeddings in batch.items()},
        fingerprints={key: embeddings.fingerprint() for key, embeddings in batch.items()},
    )
    rows = ((key, sample_specimen(key, batch[key], settings)) for key in batch)
    write_samples(out, header, progress(rows, "Sampling", len(batch)))
