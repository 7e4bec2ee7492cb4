"""The checklists of TRIPOD+AI and REMARK, filled in as far as the run knows the answers.

The numbers are those of the guidelines (Collins et al., BMJ 2024; McShane et al., JNCI 2005). The
topics are only reminders of what each item asks.
"""

from histoprog.formats.cohort import DEVELOPMENT
from histoprog.report.cohort import cohort_flow
from histoprog.report.findings import Findings
from histoprog.report.wording import Verdict, count, listed

# Each line has an item, its topic, and the names of the answers that bear on it.
_TRIPOD_AI = """
1 | Title | kind
2 | Abstract |
3a | Clinical context and rationale |
3b | Target population and intended use |
3c | Known inequalities in health |
4 | Objectives | kind
5a | Sources of data | cohorts
5b | Dates of recruitment and follow-up |
6a | Setting and centres | sites
6b | Eligibility | chosen
6c | Treatments |
7 | Preparation and checking of data | quality
8a | Definition of the outcome | outcomes
8b | Who assessed the outcome |
8c | Blinding of that assessment |
9a | Choice of predictors | predictors
9b | Definition and measurement of predictors | assay
9c | Who assessed the predictors | reviewed
10 | Sample size | size
11 | Missing data | missing
12a | Use and partition of the data | partition
12b | Handling of predictors | handling
12c | Type of model, tuning and internal validation | models partition
12d | Heterogeneity between centres | within_sites
12e | Measures of performance | measures
12f | Updating of the model | updating
12g | How predictions were calculated | model
13 | Class imbalance |
14 | Fairness | subgroups
15 | Output of the model, and thresholds | output
16 | Differences between training and evaluation data | differences
17 | Ethical approval |
18a | Funding |
18b | Conflicts of interest |
18c | Protocol |
18d | Registration |
18e | Availability of data |
18f | Availability of code | code
19 | Involvement of patients and the public |
20a | Flow of participants | flow
20b | Characteristics of participants | table
20c | Evaluation data against development data | differences
21 | Participants and events in each analysis | size
22 | The full model | model
23a | Performance, with intervals | results subgroups
23b | Performance across centres | within_sites
24 | Results of updating | updating
25 | Interpretation |
26 | Limitations | warnings
27a | Poor or missing input, in use | declining
27b | What users must do and know |
27c | Next steps |
"""
_REMARK = """
1 | Marker, objectives and hypotheses | kind
2 | Patients, their source and eligibility | cohorts chosen
3 | Treatments |
4 | Specimens, and how they were preserved |
5 | The assay, its quality control and blinding | assay quality reviewed
6 | Selection of cases, and period of follow-up | chosen table
7 | Endpoints | outcomes
8 | Candidate variables | predictors
9 | Rationale for the sample size | size
10 | Statistical methods | models partition measures missing
11 | Handling of the marker's values, and cut-points | handling output
12 | Flow of patients | flow size
13 | Distributions of characteristics | table
14 | The marker against standard variables | cards
15 | Univariable analyses | results curves
16 | Multivariable analyses | adjusted
17 | Effects beside the standard prognostic variables | gains adjusted
18 | Further investigations | within_sites subgroups
19 | Interpretation and limitations | warnings
20 | Implications |
"""


def checklists(
    findings: Findings, verdicts: list[Verdict], version: str
) -> dict[str, list[dict[str, str]]]:
    """An empty answer is left to the authors."""
    answers = _design(findings, version) | _results(findings, verdicts)

    def row(item: str, topic: str, names: str) -> dict[str, str]:
        known = " ".join(filter(None, (answers[name] for name in names.split())))
        return {"Item": item, "Topic": topic, "From this run": known}

    return {
        name: [row(*map(str.strip, line.split("|"))) for line in items.strip().splitlines()]
        for name, items in {"TRIPOD+AI": _TRIPOD_AI, "REMARK": _REMARK}.items()
    }


def _design(findings: Findings, version: str) -> dict[str, str]:
    job, given, endpoints = findings.job, findings.job.parameters, list(findings.evaluated.values())
    frozen, origin = job.given == "model", findings.qc_summary.origin
    others = [name for name in findings.cohorts if name != DEVELOPMENT]
    folds = len({s.fold for s in job.specimens if s.cohort == DEVELOPMENT})
    kind = "Evaluation of a frozen" if frozen else "Development and evaluation of a"
    splits = [
        *[f"{folds}-fold cross-validation by {given['fold_by']}."] * (folds > 1),
        *[f"It was repeated {given['repeats']} times."] * (folds > 1 and given["repeats"] != 1),
        *[f"Held out of all training: {listed(others)}."] * bool(others),
    ]
    columns = (f"{task}, from {listed(names)}" for task, names in job.columns.items())
    reviews = [f"decided on {count(len(job.decisions), 'slide')}"] * bool(job.decisions)
    reviews += ["went through the clusters"] * bool(job.review.atlas)
    lost = len(job.specimens) - len(findings.usable)
    return {
        "kind": f"{kind} model that predicts {listed([e.name for e in endpoints])} from histology.",
        "cohorts": f"The cohorts are named {listed(findings.cohorts)}.",
        "sites": f"{count(len(set(job.sites.values())), 'site')}." * bool(job.sites),
        "chosen": f"Rows were chosen by {given['where']}." * bool(given["where"]),
        "quality": f"QC{' and the review' * bool(job.decisions)} left out {lost:,} of "
        f"{count(len(job.specimens), 'slide')}; slides.csv gives each reason.",
        "outcomes": f"The endpoints are {'; '.join(columns)}."
        + (f" Follow-up was ended at {job.settings.horizon:g}." if job.settings.horizon else ""),
        "predictors": f"The arms take {'; '.join(job.arm_rows[a].summary for a in job.arms)}."
        + f" The covariates are {listed(list(job.covariates))}." * bool(job.covariates),
        "assay": f"Tiles were embedded ({origin})." if origin else "Nuclei were measured in tiles.",
        "reviewed": "The predictors were computed by the software."
        + f" A reviewer {listed(reviews)}, on pages that show no outcome." * bool(reviews),
        "missing": "A patient without an outcome or a usable slide was left out of that analysis."
        + " A missing covariate took its mean among the training patients." * bool(job.covariates),
        "partition": " ".join(splits) or "No patient was held out.",
        "handling": "paper/methods.txt says how the tiles became each model's inputs.",
        "models": "Nothing was fitted."
        if frozen
        else f"The arms are {listed(job.arms)}; paper/methods.txt gives their models and tuning.",
        "measures": " ".join(endpoint.methods(findings) for endpoint in endpoints),
        "updating": "No model was recalibrated or refitted on the patients that it was judged on.",
        "model": "The model's folder holds all of it, and histoprog predict applies it.",
        "output": " ".join(f"For {e.name}, {e.output}." for e in endpoints),
        "differences": "paper/table1.csv sets the cohorts side by side."
        * bool(findings.cohorts[1:]),
        "code": f"histoprog {version}, under the MIT licence, with the settings in "
        "pipeline_info/parameters.json.",
        "declining": "histoprog predict declines a slide that is unreadable or has too little "
        "clean tissue." + " It flags tissue that is far from the atlas." * bool(findings.atlas),
    }


def _results(findings: Findings, verdicts: list[Verdict]) -> dict[str, str]:
    tables = {name for own in findings.evaluation.tables.values() for name in own}
    steps = cohort_flow(findings)
    first = next(n for n, (step, _) in enumerate(steps) if step == "Patients with a used slide")

    def said(role: str, evidence: bool = True) -> str:
        own = (each for each in verdicts if each.role == role)
        return " ".join(f"{each.headline} {each.evidence * evidence}".strip() for each in own)

    return {
        "size": " ".join(
            f"In the {cohort} cohort: "
            + "; ".join(f"{s.removeprefix('– ')}, {n[column]:,}" for s, n in steps[first:])
            + "."
            for column, cohort in enumerate(findings.cohorts)
        ),
        "flow": "figures/flow.pdf.",
        "table": "paper/table1.csv.",
        "results": said("result"),
        "gains": said("gain"),
        "warnings": said("warning", evidence=False),
        "curves": "figures/ has the Kaplan–Meier curves." * ("KaplanMeier" in tables),
        "adjusted": "hazard_ratios.csv has the Cox model with the covariates, and its tests of "
        "proportional hazards." * ("Adjusted" in tables),
        "cards": "Each cluster's card gives its share by covariate."
        * bool(findings.clusters and findings.job.covariates),
        "within_sites": "Discrimination was also measured and tested within sites (metrics.csv)."
        * bool(findings.within_sites),
        "subgroups": f"subgroups.csv has the results for {listed(list(findings.job.subgroups))}."
        * bool(findings.evaluation.subgroups),
    }
