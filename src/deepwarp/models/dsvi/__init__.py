"""The deep transformed GP of 2023 and its doubly stochastic variational inference."""
