"""The names of a study's nuclear features, and a pathologist's words for them."""

from typing import NamedTuple

from histoprog.formats.regions import NucleiSettings
from histoprog.nuclei.features import FEATURES
from histoprog.nuclei.robust import TRAITS

_TYPE_SHARE = "type_share."
_SAME_AS = {
    "shape.area.median": "size.median",
    "global_graph.count.value": "crowding.density",
    "shape.eccentricity.mean": "shape.elongation",
    "shape.area.sd": "pleomorphism.size",
    "global_graph.nearest_3.disorder": "spacing.variation",
}
"""The paper's features that say what a robust one does, in another unit."""


class Wording(NamedTuple):
    aspect: str
    label: str
    more: str = ""
    less: str = ""


def feature_names(settings: NucleiSettings) -> list[str]:
    own = FEATURES if settings.nuclear_features == "paper" else TRAITS
    return [*own, *(_TYPE_SHARE + kind for kind in settings.types)]


def wording(feature: str) -> Wording:
    if (kind := feature.removeprefix(_TYPE_SHARE)) != feature:
        cells = f"type {kind} cells" if kind.isdecimal() else f"{kind} cells"
        return Wording(feature, f"Share of {cells}", f"more {cells}", f"fewer {cells}")
    name = _SAME_AS.get(feature, feature)
    if name not in TRAITS:
        return Wording(feature, feature)
    trait = TRAITS[name]
    label = trait.label if name == feature else feature
    return Wording(name.partition(".")[0], label, trait.more, trait.less)
