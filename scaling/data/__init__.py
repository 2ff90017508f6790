"""Data sources, subsets, the step-keyed batch stream and augmentation."""
