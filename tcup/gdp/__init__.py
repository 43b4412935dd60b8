"""The generative dialogue policy (GDP) and its two baselines."""
