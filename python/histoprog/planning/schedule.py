"""Turn a checked study into each task's job. Nextflow runs the stages that have one."""

import platform
import re
from importlib import metadata

from histoprog.artefacts.plan import Plan
from histoprog.planning.array_jobs import array_batch
from histoprog.planning.batch_jobs import batches
from histoprog.planning.batches import file_name_of, key_of
from histoprog.planning.cohort_jobs import cohort_jobs
from histoprog.planning.fold_jobs import folds, refits
from histoprog.planning.stages import Stages
from histoprog.planning.study import Study


def plan_study(study: Study) -> Plan:
    if study.problems:
        return Plan(problems=study.problems, mentions=study.mentions)
    if study.uncut:
        return Plan(
            mentions=study.mentions,
            file_names={key_of(row.slide_id): file_name_of(row.slide_id) for row in study.uncut},
            arrays=[array_batch(row, study.parameters) for row in study.uncut],
        )
    stages = Stages(study)
    planned = folds(study, stages)
    return Plan(
        mentions=study.mentions,
        notes=study.notes,
        parameters=study.parameters.model_dump(),
        versions=_versions(),
        file_names={s.key: file_name_of(s.slide_id) for s in study.specimens},
        batches=list(batches(study, stages)),
        folds=planned,
        refits=list(refits(study, stages)) if len(planned) > 1 else [],
        jobs=cohort_jobs(study, stages),
    )


def _versions() -> dict[str, str]:
    required = [line for line in metadata.requires("histoprog") or [] if "extra ==" not in line]
    names = ["histoprog", *(re.split(r"[<>=;]", line)[0] for line in required)]
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in names}
