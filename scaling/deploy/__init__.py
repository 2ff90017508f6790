"""Using a trained model: labelling new images, and exporting it."""
