"""Which stages a study needs, and what they learn from."""

from histoprog.artefacts.cohort import DEVELOPMENT
from histoprog.models.arms import ARMS
from histoprog.planning.study import Study

_FEWEST_PATIENTS_WITH_CORES = 20


def stages_needed(study: Study) -> set[str]:
    parameters = study.parameters
    until, arms = parameters.until, [ARMS[name] for name in parameters.arm_names]
    models = until is None and bool(study.outcomes.tasks)
    embeddings = until != "qc" and (not models or any(arm.grid == "embeddings" for arm in arms))
    atlas = embeddings and until != "features"
    regions = models and any(arm.network for arm in arms)
    needed = {
        ("qc", "tile", "import-features", "tally", "report"): True,
        ("embed", "sample"): embeddings,
        ("weights",): embeddings and not all(row.features for row in study.rows.values()),
        ("atlas", "illustrate", "census"): atlas,
        ("umap",): atlas and parameters.umap_tiles > 0,
        ("nuclei",): regions or (models and any(arm.grid == "nuclei" for arm in arms)),
        ("regions", "maps", "contrast"): regions,
        ("profile",): atlas or models,
        ("effects",): atlas and models,
        ("fit", "score", "refit", "evaluate"): models,
    }
    return {stage for stages, wanted in needed.items() if wanted for stage in stages}


def teaching_kinds(study: Study) -> list[str]:
    """Regions are learned from cores alone, unless too few patients have one."""
    rows = [row for row in study.rows.values() if row.cohort == DEVELOPMENT]
    if len({row.patient_id for row in rows if row.kind == "core"}) >= _FEWEST_PATIENTS_WITH_CORES:
        return ["core"]
    return sorted({row.kind for row in rows})
