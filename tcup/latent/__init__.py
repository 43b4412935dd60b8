"""TCUP: a dialogue policy whose action is a latent variable."""
