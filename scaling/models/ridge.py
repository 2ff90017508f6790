"""The paper's linear probe: ridge regression from features to +1 and -1, in closed form."""

import numpy as np

# Fixed, so that the probe needs no tuning and scores every model alike.
PENALTY = 1024.0
# A large constant feature, so that the penalty hardly touches the bias.
_BIAS_FEATURE = 100.0


def ridge(inputs: np.ndarray, targets: np.ndarray, penalty: float = PENALTY) -> np.ndarray:
    """Return the ridge weights, solving the primal or the dual system, whichever is smaller."""
    examples, features = inputs.shape
    if features > examples:
        return inputs.T @ np.linalg.solve(inputs @ inputs.T + penalty * np.eye(examples), targets)
    return np.linalg.solve(inputs.T @ inputs + penalty * np.eye(features), inputs.T @ targets)


def ridge_classifier(features: np.ndarray, labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return weights [width, classes] and a bias for features [images, width], which are standardised for the fit.

    `labels` has a row for each image, padded with -1.
    """
    features = features.astype(np.float64)
    mean = features.mean(axis=0)
    deviation = features.std(axis=0) + 1e-5
    inputs = np.hstack([(features - mean) / deviation, np.full((len(features), 1), _BIAS_FEATURE)])
    # An extra first column takes the padding label, -1, and is dropped.
    targets = np.full((len(features), classes + 1), -1.0)
    np.put_along_axis(targets, labels + 1, 1.0, axis=1)
    fitted = ridge(inputs, targets[:, 1:])
    weights = fitted[:-1] / deviation[:, None]
    return weights, _BIAS_FEATURE * fitted[-1] - mean @ weights
