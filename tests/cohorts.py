"""Small cohorts of ready-made embeddings, with a planted truth."""

import numpy as np
import pandas as pd

PATTERNS, WIDTH = 6, 12
CENTRES = 6 * np.eye(PATTERNS, WIDTH)
HARMFUL, PROTECTIVE, OF_A, OF_B = range(4)


def write_sheet(path, rows):
    pd.DataFrame(rows).to_csv(path, index=False)
    return path


def feature_cohort(folder, patients=80, seed=0, effect=1.0, external=0):
    """Write one .npy a patient, and return the rows of a samplesheet in `folder`."""
    rng, rows = np.random.default_rng(seed), []
    (folder / "npy").mkdir(parents=True)
    for number in range(patients + external):
        name, mix = f"P{number:03}", rng.dirichlet([0.5] * PATTERNS)
        patterns = rng.choice(PATTERNS, rng.integers(20, 40), p=mix)
        tiles = CENTRES[patterns] + rng.normal(size=(len(patterns), WIDTH))
        np.save(folder / "npy" / f"{name}.npy", tiles.astype(np.float32))
        death = rng.exponential(24) / np.exp(12 * effect * (mix[HARMFUL] - mix[PROTECTIVE]))
        last_seen = rng.uniform(12, 120)
        rows.append(
            {
                "slide_id": name,
                "patient_id": name,
                "features": f"npy/{name}.npy",
                "cohort": "development" if number < patients else "abroad",
                "time": round(min(death, last_seen), 4),
                "event": int(death <= last_seen),
                "label": "B" if rng.logistic() < 25 * effect * (mix[OF_B] - mix[OF_A]) else "A",
            }
        )
    return rows
