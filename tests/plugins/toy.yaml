trainable: toy:TRAINABLE
objectives: {success: max, bleu: max}
trials: 6
sl:
  epochs: 3
  latent:
    one_of:
      gaussian: {size: {choice: [8, 16]}}
      categorical: {variables: 4, classes: 3}
rl:
  epochs: 4
  kl_weight: {log_uniform: [1e-4, 1e-1], default: 3e-3}
  replay_fraction: {uniform: [0, 0.9], default: 0.3}
