"""Tabulate the final clusters and each patient's mix of them, their effects, and their UMAP."""

from pathlib import Path
from typing import TYPE_CHECKING

from histoprog.formats.atlas import Atlas
from histoprog.formats.cohort import DEVELOPMENT, ClusterReview, unfolded
from histoprog.formats.embeddings import read_samples
from histoprog.formats.evaluation import Effect
from histoprog.formats.files import write_records
from histoprog.formats.settings import EvaluationSettings, UmapSettings
from histoprog.formats.study import Analysis
from histoprog.formats.summaries import TileSummaries
from histoprog.pipeline.stage import STUDY, FinalAtlas, Job, Samples, Stage, Summaries, Tasks
from histoprog.progress import working

if TYPE_CHECKING:
    from histoprog.pipeline.study import Study


class DescribeClustersJob(Job, Analysis):
    """It holds outcomes and covariates only of development patients, and only if it learns."""

    review: ClusterReview
    umap: UmapSettings | None


def plan(study: "Study") -> Tasks:
    learned = study.development if study.has_models and study.learns else []
    if study.has_atlas:
        umap = study.parameters.only(UmapSettings)
        job = DescribeClustersJob(
            **study.cohort(unfolded(study.specimens)),
            outcomes=study.outcomes.of(learned, stratified=bool(learned)),
            settings=study.parameters.only(EvaluationSettings),
            covariates=study.covariates_of(learned),
            sites=study.clinical.sites,
            review=study.reviews.clusters,
            umap=umap if study.learns and umap.umap_tiles else None,
        )
        yield STUDY, job


def run(
    job: DescribeClustersJob, atlas: FinalAtlas, summaries: Summaries, samples: Samples, out: Path
) -> None:
    from histoprog.atlas.tiles import draw_tiles
    from histoprog.evaluation.clusters import cluster_effects, summarise_clusters

    final, described = Atlas.read(atlas), TileSummaries(summaries)
    summary = summarise_clusters(job, job.review, final, described, out / "tables")
    summary.write(out / "clusters.json")
    development = [specimen for specimen in job.admitted if specimen.cohort == DEVELOPMENT]
    if job.outcomes.tasks:
        from histoprog.endpoints import endpoints_of

        learned = job.model_copy(update={"specimens": development})
        with working("Estimating"):
            effects = cluster_effects(
                learned, endpoints_of(job.outcomes), job.review, described, final
            )
        effects.write(out / "effects.json")
        write_records(out / "tables/effects.csv", Effect, effects.rows)
    if job.umap:
        from histoprog.atlas.gallery import lay_out

        tiles = draw_tiles(read_samples(samples), development, job.umap.umap_tiles, job.umap)
        with working("Laying out"):
            lay_out(final, tiles, job.umap.seed).write(out / "umap.json")


STAGE = Stage(plan, run, outputs=("clusters.json", "tables", "effects.json", "umap.json"))
