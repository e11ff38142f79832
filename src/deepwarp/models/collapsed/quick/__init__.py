"""The usual kernels with their gradients written out, so that nothing is compiled."""
