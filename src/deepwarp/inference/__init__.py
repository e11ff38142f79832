"""The ways to fit, the plan that picks them, and the stacking of their results."""
