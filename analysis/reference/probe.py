"""Probe the fresh seeds of the picks at 1e12 FLOPs on other images, at equal width. study.sh runs this."""

import scaling

TASKS = ["eurosat", "flowers", "fashion-mnist-small"]
# Every pick has at least this many features.
FEATURES = 32

if __name__ == "__main__":
    runs = scaling.read_table("cifar10-study").dropna(subset="test/accuracy")
    for run_id in runs.query("subset_size == 45000 and 0.9e12 < train_flops <= 1e12")["run_id"]:
        for features in (FEATURES, None):
            scaling.evaluate_transfer(f"cifar10-study/{run_id}", TASKS, shots=[10], features=features)
