"""Train latent-action dialogue policies and trade task success against language quality."""
