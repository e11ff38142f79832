"""GPflux's deep GP, its whole step in one TensorFlow graph. The third argument is the threads.

A layer's outputs share one kernel and one set of inducing points, as ours do. Batches are drawn
inside the graph and Keras's `fit` is bypassed, so that only the step is timed.
"""

import itertools
import sys

import numpy as np
import protocol
import tensorflow as tf

tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[3]))

import gpflow  # noqa: E402  (importing it starts TensorFlow, which fixes the threads)
import gpflux  # noqa: E402
import tf_keras  # noqa: E402


def layer(points, inputs, outputs, last):
    kernel = gpflow.kernels.SquaredExponential(lengthscales=np.ones(inputs))
    skip = gpflow.mean_functions.Linear(np.eye(inputs, outputs), np.zeros(outputs))
    gpflow.set_trainable(skip, False)
    return gpflux.layers.GPLayer(
        gpflow.kernels.SharedIndependent(kernel, outputs),
        gpflow.inducing_variables.SharedIndependentInducingVariables(
            gpflow.inducing_variables.InducingPoints(points[:, :inputs].copy())
        ),
        num_data=protocol.ROWS,
        num_latent_gps=outputs,
        mean_function=gpflow.mean_functions.Zero() if last else skip,
    )


def main():
    tf_keras.backend.set_floatx("float64")
    x, y = protocol.problem()
    pairs = list(itertools.pairwise(protocol.widths()))
    points = x[: protocol.INDUCING]
    layers = [layer(points, *pair, last=i == len(pairs) - 1) for i, pair in enumerate(pairs)]
    model = gpflux.models.DeepGP(layers, gpflow.likelihoods.Gaussian(0.1))
    adam = tf_keras.optimizers.legacy.Adam(protocol.RATE)
    x, y = tf.constant(x), tf.constant(y[:, None])

    @tf.function
    def step():
        rows = tf.random.uniform([protocol.BATCH], maxval=protocol.ROWS, dtype=tf.int32)
        with tf.GradientTape() as tape:
            loss = -model.elbo((tf.gather(x, rows), tf.gather(y, rows)))
        variables = model.trainable_variables
        adam.apply_gradients(zip(tape.gradient(loss, variables), variables, strict=True))
        return loss

    def burst(steps=60):
        for _ in range(steps):
            loss = step()
        assert np.isfinite(loss)
        return steps

    protocol.serve(burst)


if __name__ == "__main__":
    main()
