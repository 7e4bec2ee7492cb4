from pathlib import Path
from typing import Annotated

import typer

from histoprog.cli.options import AtlasFile, Features, JobText, Nuclei, Out, progress


def screen(
    job: JobText,
    atlas: AtlasFile,
    features: Features,
    nuclei: Nuclei = Path("nuclei"),
    patches: Annotated[Path, typer.Option(help="The batch's patches/")] = Path("patches"),
    out: Out = Path("screened"),
) -> None:
    """Copy a batch's features/, nuclei/ and patches/ without the tiles of artefact clusters."""
    import numpy as np

    from histoprog.artefacts.atlas import Atlas
    from histoprog.artefacts.embeddings import embeddings_in
    from histoprog.artefacts.jobs import ScreenJob
    from histoprog.artefacts.relevance import Patches
    from histoprog.artefacts.tally import TileCounts
    from histoprog.atlas.screening import copy_kept, screen_of

    task, reviewed = ScreenJob.model_validate_json(job.read()), Atlas.read(atlas)
    for folder in ("features", "nuclei", "patches"):
        (out / folder).mkdir(parents=True, exist_ok=True)
    screens = {}
    for key, tiles in progress(list(embeddings_in(features)), "Screening"):
        screens[key] = screen_of(reviewed, task.artefacts, tiles)
        copy_kept(tiles, ~screens[key].spoilt, out / "features" / f"{key}.h5")
    counts = {key: own.spoilt.sum() for key, own in screens.items() if key not in task.left_out}
    TileCounts(tiles=counts).write(out / "artefacts.json")
    for key, tiles in embeddings_in(nuclei):
        own, side, name = screens.get(key), tiles.header.side or 0, f"{key}.h5"
        kept = own.clean(tiles.coords(), side) if own else np.ones(tiles.tiles, bool)
        copy_kept(tiles, kept, out / "nuclei" / name)
        if (patches / name).exists():
            cut = Patches.read(patches / name, tiles.tiles)
            if len((cut := own.patches(cut, side) if own else cut).coords):
                cut.write(out / "patches" / name)
