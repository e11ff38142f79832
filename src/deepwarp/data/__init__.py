"""Reading, validation and encoding of the data that a model is fitted to."""
