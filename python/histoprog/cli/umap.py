from pathlib import Path

from histoprog.cli.options import AtlasFile, JobText, Out, Samples, working


def umap(job: JobText, atlas: AtlasFile, samples: Samples, out: Out = Path("umap.json")) -> None:
    """Lay out a sample of development tiles in two dimensions, for the report."""
    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.jobs import UmapJob
    from histoprog.artefacts.samples import read_samples
    from histoprog.atlas.layout import lay_out
    from histoprog.atlas.sampling import draw_tiles

    task = UmapJob.model_validate_json(job.read())
    settings = task.settings
    tiles = draw_tiles(read_samples(samples), task.admitted, settings.umap_tiles, settings)
    with working("Laying out"):
        lay_out(Atlas.read(atlas), tiles, settings.seed).write(out)
