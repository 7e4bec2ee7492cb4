"""What the weights of the `mean` arm tell someone who holds the training patients' embeddings.

Usage: model_disclosure.py FOLDER, where FOLDER has a samplesheet of .npy bags with time and event.

Ridge weights are a sum of the patients' own rows, each times that patient's martingale residual,
which is positive only after an event. So solve for the residuals, and see how they rank the dead.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from histoprog.cohort.follow_up import Survival
from histoprog.endpoints.survival import SurvivalEndpoint
from histoprog.models.arms import ARMS
from histoprog.models.fitting import regress

folder = Path(sys.argv[1])
sheet = pd.read_csv(folder / "samplesheet.csv").dropna(subset=["time", "event"])
sheet = sheet.drop_duplicates("patient_id")
means = np.array([np.load(folder / path).mean(axis=0, dtype=float) for path in sheet.features])
outcome = Survival(sheet.time.to_numpy(float), sheet.event.to_numpy(bool))
print(f"{means.shape[1]} numbers a tile. AUC for who died, as the mean of 5 draws:")
for patients in (40, 150, 400, len(means)):
    aucs = []
    for seed in range(5):
        rows = np.random.default_rng(seed).permutation(len(means))[:patients]
        model = regress(
            SurvivalEndpoint("survival"), ARMS["mean"], means[rows], outcome[rows], seed
        )
        standard = (means[rows] - model.centre) / model.scale
        residuals = np.linalg.lstsq(standard.T, model.weights[0], rcond=1e-9)[0]
        guesses = residuals, model(means[rows])[:, 0]
        aucs.append([roc_auc_score(outcome.event[rows], guess) for guess in guesses])
    solved, scored = np.mean(aucs, axis=0)
    print(f"{patients} patients: {solved:.2f} by solving, {scored:.2f} by the score alone")
