"""Code that only files, pickles and checkpoints of earlier releases need, imported on demand."""
