"""Tables and the file of arrays and JSON. Nothing here knows a model."""
