"""Reading and writing tables. Nothing here knows a model."""
