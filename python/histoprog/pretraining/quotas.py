"""How many tiles each slide gives to the training of an encoder."""

from collections import Counter
from collections.abc import Iterable

from histoprog.artefacts.cohort import DEVELOPMENT, Specimen


def quotas(specimens: Iterable[Specimen], tiles: int) -> dict[str, int]:
    """By key. Development patients have equal shares, and an external cohort has none."""
    own = [specimen for specimen in specimens if specimen.cohort == DEVELOPMENT]
    slides = Counter(specimen.patient_id for specimen in own)
    return {s.key: max(1, tiles // (len(slides) * slides[s.patient_id])) for s in own}
