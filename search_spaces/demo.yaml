# A small sweep on a generated corpus: about two minutes on two cores, with no download.
trainable: tcup
objectives: {success: max, bleu: max}
trials: 6
data: {demo_dialogues: 600}
sl:
  latent:
    one_of:
      gaussian: {size: {choice: [16, 32]}}
      categorical: {variables: 8, classes: 8}
  embedding: 32
  encoder: 32
  hidden: 64
  head: 128
  epochs: 12
  validate_every: 4
  batch_size: 64
  learning_rate: 1e-2
rl:
  epochs: 12
  validate_every: 2
  learning_rate: 1e-3
  credit: turn
  kl_to: supervised
  kl_weight: {log_uniform: [1e-4, 1e-1], default: 1e-3}
  replay_fraction: {uniform: [0, 0.9], default: 0.1}
