# A small sweep on a generated corpus: about a minute on two cores, with no download.
trainable: tcup
objectives: {success: max, bleu: max}
trials: 16
data: {demo_dialogues: 1000}
sl:
  latent:
    one_of:
      gaussian: {size: {choice: [16, 32]}}
      categorical: {variables: 12, classes: 4}
  embedding: 32
  encoder: 32
  hidden: 64
  head: 64
  epochs: 8
  validate_every: 4
  batch_size: 64
  optimiser: muon
  learning_rate: 2e-2
  kl_weight: 0.05
rl:
  epochs: 8
  validate_every: 2
  learning_rate: 2e-3
  credit: turn
  kl_to: supervised
  kl_weight: {log_uniform: [1e-4, 1e-1], default: 1e-3}
  replay_fraction: {uniform: [0, 0.9], default: 0.1}
