"""The runs that a user may make: bounds on inputs, and constraints."""
