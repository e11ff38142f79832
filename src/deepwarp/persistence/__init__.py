"""The format of model files, checkpoints and pickles, as docs/model-file.md describes it."""
