"""The format of model files, checkpoints and pickles. Nothing here knows a class."""
