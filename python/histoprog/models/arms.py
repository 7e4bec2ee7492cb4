"""The table of arms: a choice of tiles, a way to describe them, and a model."""

from dataclasses import replace

from histoprog.encoders.slide_level import slide_encoders
from histoprog.formats.model import Arm

PLAIN_ARMS = {
    "clusters": Arm(
        "the mix of tissue patterns", "all", "clusters", "ridge", "ridge", with_mean=True
    ),
    "composition": Arm(
        "the shares of the tissue patterns alone", "all", "clusters", "ridge", "lasso"
    ),
    **{
        identity.partition("@")[0]: Arm(
            row.summary, "all", "embeddings", "ridge", "ridge", slide_encoder=identity
        )
        for identity, row in slide_encoders().items()
    },
    "vector": Arm.of_vectors(),
    "clinical": Arm("the clinical covariates", "all", None, "ridge", "lasso", covariates=True),
    "site": Arm("the hospital alone", "all", None, "ridge", "ridge", site=True),
    "clam": Arm("CLAM's attention over the tiles", "all", "embeddings", attention="clam"),
    "transmil": Arm(
        "TransMIL's attention over the tiles", "all", "embeddings", attention="transmil"
    ),
    "dsmil": Arm("DSMIL's attention over the tiles", "all", "embeddings", attention="dsmil"),
    "nuclei-hot": Arm(
        "the nuclei of the most relevant regions",
        "hot",
        "nuclei",
        "lasso",
        network="adversarial",
        rival="nuclei-all",
    ),
    "nuclei-cold": Arm(
        "the nuclei of the least relevant regions", "cold", "nuclei", "lasso", network="adversarial"
    ),
    "nuclei-random": Arm("the nuclei of random tiles", "random", "nuclei", "lasso"),
    "nuclei-all": Arm("the nuclei of all tiles", "all", "nuclei", "lasso"),
    "nuclei-hot-plain": Arm(
        "the nuclei of the most relevant regions, found without adversarial steps",
        "hot",
        "nuclei",
        "lasso",
        network="plain",
        rival="nuclei-all",
    ),
    "mean-hot": Arm(
        "the mean embedding of the most relevant regions",
        "hot",
        "embeddings",
        "ridge",
        network="adversarial",
        rival="mean",
    ),
    "mean-cold": Arm(
        "the mean embedding of the least relevant regions",
        "cold",
        "embeddings",
        "ridge",
        network="adversarial",
    ),
    "clusters-hot": Arm(
        "the mix of tissue patterns in the relevant regions",
        "hot",
        "clusters",
        "ridge",
        network="adversarial",
        rival="clusters",
        with_mean=True,
    ),
}
ARMS = PLAIN_ARMS | {
    f"{name}-clinical": replace(
        arm, summary=f"the clinical covariates and {arm.summary}", covariates=True, rival="clinical"
    )
    for name, arm in PLAIN_ARMS.items()
    if arm.grid
}
GROUPS = {
    "mil": [name for name, arm in PLAIN_ARMS.items() if arm.attention],
    "dover": [
        name for name, arm in PLAIN_ARMS.items() if arm.reads_slides and arm.network != "plain"
    ],
}
COMPARED = ["nuclei-hot", "nuclei-cold", "nuclei-all", "clusters-hot"]
"""Those whose tiles the report describes wherever there are regions, fitted or not."""
