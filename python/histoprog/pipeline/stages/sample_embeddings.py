"""Draw the random tiles of a batch that atlases are made from."""

from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.embeddings import SamplesHeader, embeddings_in, write_samples
from histoprog.formats.settings import SampleSettings
from histoprog.pipeline.stage import Features, Job, Stage, Tasks
from histoprog.progress import progress

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class SampleEmbeddingsJob(Job):
    settings: SampleSettings


def plan(study: "Study") -> Tasks:
    for batch in study.batches if study.has_embeddings else ():
        yield batch.id, SampleEmbeddingsJob(settings=study.parameters.only(SampleSettings))


def run(job: SampleEmbeddingsJob, features: Features, out: Path) -> None:
    from histoprog.atlas.tiles import sample_specimen

    batch = dict(embeddings_in(features))
    header = SamplesHeader(
        settings=job.settings,
        origins={key: embeddings.header.origin for key, embeddings in batch.items()},
        tiles={key: embeddings.tiles for key, embeddings in batch.items()},
        fingerprints={key: embeddings.fingerprint() for key, embeddings in batch.items()},
    )
    rows = ((key, sample_specimen(key, batch[key], job.settings)) for key in batch)
    write_samples(out / "sample.h5", header, progress(rows, "Sampling", len(batch)))


STAGE = Stage(plan, run, outputs=("sample.h5",), early=True)
