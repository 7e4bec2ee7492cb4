from pathlib import Path

from histoprog.cli.options import AtlasFile, Features, JobText, Out, progress


def export(job: JobText, atlas: AtlasFile, features: Features, out: Out = Path("anndata")) -> None:
    """Write each of a batch's slides as AnnData, with a row for each tile."""
    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.embeddings import embeddings_in
    from histoprog.artefacts.jobs import ClustersJob
    from histoprog.atlas.exports import write_tiles

    task, final = ClustersJob.model_validate_json(job.read()), Atlas.read(atlas)
    batch = dict(embeddings_in(features))
    out.mkdir(parents=True, exist_ok=True)
    for specimen in progress([s for s in task.admitted if s.key in batch], "Exporting"):
        write_tiles(out / f"{specimen.key}.h5ad", specimen, batch[specimen.key], final, task.review)
