"""Few-shot probes, fine-tuning and task suites."""
