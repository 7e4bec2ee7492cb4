"""What earlier format versions relied on without storing it. None of it may ever change."""

from typing import Any

SOFTNESS = 0.25
"""Of an atlas of version 1."""
UNSTORED = {"region_model": "paper", "nuclear_features": "paper", "segmenter": "threshold"}
"""The parameters of a model from before there was a choice."""
_KINDS = {"survival": "survival", "subtype": "classes"}
_COLUMNS = ("tiles", "described_by", "cox", "logistic", "network", "attention", "rival")
_ARMS = {
    "clusters": ("all", "clusters", "ridge", "lasso", None, None, None),
    "mean": ("all", "embeddings", "ridge", "ridge", None, None, None),
    "clinical": ("all", None, "ridge", "lasso", None, None, None),
    "clusters-clinical": ("all", "clusters", "ridge", "lasso", None, None, "clinical"),
    "clam": ("all", "embeddings", "ridge", None, None, "clam", None),
    "transmil": ("all", "embeddings", "ridge", None, None, "transmil", None),
    "dsmil": ("all", "embeddings", "ridge", None, None, "dsmil", None),
    "nuclei-hot": ("hot", "nuclei", "lasso", None, "adversarial", None, "nuclei-all"),
    "nuclei-cold": ("cold", "nuclei", "lasso", None, "adversarial", None, None),
    "nuclei-random": ("random", "nuclei", "lasso", None, None, None, None),
    "nuclei-all": ("all", "nuclei", "lasso", None, None, None, None),
    "nuclei-hot-plain": ("hot", "nuclei", "lasso", None, "plain", None, "nuclei-all"),
    "mean-hot": ("hot", "embeddings", "ridge", None, "adversarial", None, "mean"),
    "mean-cold": ("cold", "embeddings", "ridge", None, "adversarial", None, None),
    "clusters-hot": ("hot", "clusters", "ridge", None, "adversarial", None, "clusters"),
}
_SUMMARIES = {
    "clusters": "the mix of tissue patterns",
    "mean": "the mean tile embedding",
    "clinical": "the clinical covariates",
    "clusters-clinical": "the clinical covariates and the mix of tissue patterns",
    "clam": "CLAM's attention over the tiles",
    "transmil": "TransMIL's attention over the tiles",
    "dsmil": "DSMIL's attention over the tiles",
    "nuclei-hot": "the nuclei of the most relevant regions",
    "nuclei-cold": "the nuclei of the least relevant regions",
    "nuclei-random": "the nuclei of random tiles",
    "nuclei-all": "the nuclei of all tiles",
    "nuclei-hot-plain": "the nuclei of the most relevant regions, found without adversarial steps",
    "mean-hot": "the mean embedding of the most relevant regions",
    "mean-cold": "the mean embedding of the least relevant regions",
    "clusters-hot": "the mix of tissue patterns in the relevant regions",
}


def _row_of(arm: str) -> dict[str, Any]:
    return dict(zip(_COLUMNS, _ARMS[arm], strict=True)) | {
        "summary": _SUMMARIES[arm],
        "covariates": arm in ("clinical", "clusters-clinical"),
        "pseudo_count": 0.05,
    }


def upgraded_arm(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 lacked its row of the table of arms. Up to 2, each endpoint had its own fields."""
    arm = dict(stored)
    models: dict[str, Any] = {}
    if cox := arm.pop("survival", None):
        models["survival"] = {"linear": cox["log_hazard"]}
    if logistic := arm.pop("subtype", None):
        models["subtype"] = {"linear": logistic["log_odds"], "classes": logistic["classes"]}
    for task, header in arm.pop("attention", {}).items():
        network = {name: value for name, value in header.items() if name != "classes"}
        models[task] = {"attention": network, "classes": header["classes"]}
    for task, codings in arm.pop("covariates", {}).items():
        models.get(task, {})["covariates"] = codings
    if baseline := arm.pop("outlook", None):
        models["survival"]["calibration"] = baseline
    tried = models.keys() | arm.get("unfitted", {}).keys()
    return arm | {
        "row": arm.get("row") or _row_of(arm["arm"]),
        "kinds": {task: kind for task, kind in _KINDS.items() if task in tried},
        "models": models,
    }


def upgraded_card(stored: dict[str, Any]) -> dict[str, Any]:
    kept = {name: stored[name] for name in stored.keys() - {"median_follow_up", "tasks"}}
    return {"columns": {}, "kinds": {task: _KINDS[task] for task in stored["tasks"]}} | kept
