"""From a file or its pixels to a model's input: decoding, framing and augmentation."""
