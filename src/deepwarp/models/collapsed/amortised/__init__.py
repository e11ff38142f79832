"""The 2013 model by minibatches, with an encoder for its latents."""
