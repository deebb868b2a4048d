"""Scores each member of a run on the training shapes that it left out, from their bare geometry.

Usage: python -m benchmarks.folds RUN STORE
"""

import argparse

import numpy as np

from domino_pipe.data.dataset import DoMINODataset
from domino_pipe.inference.trained import TrainedModel
from domino_pipe.training.calibration import left_out_predictions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("store")
    args = parser.parse_args()
    trained = TrainedModel(args.run)
    names = trained.state["split"]["train"]
    data = DoMINODataset(args.store, trained.data_config, names, trained.normalization, keys=trained.keys)
    indices = [index for index in range(len(data)) if data.case(index).info.loads]
    found = list(left_out_predictions(trained, data, indices))
    for name in ("cd", "cl"):
        predicted, true = np.array([(own.predicted[name], own.true[name]) for own in found]).T
        r2 = 1 - np.mean((predicted - true) ** 2) / true.var()
        print(f"{name} of {len(true)} shapes: R2 {r2:.3f}, mean absolute error {np.abs(predicted - true).mean():.4f}")


if __name__ == "__main__":
    main()
