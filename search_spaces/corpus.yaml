# A first sweep on any corpus. An epoch goes over a small one several times, so these sizes suit 300 dialogues or 10,000.
trainable: tcup
objectives: {success: max, bleu: max}
trials: 24
resources: {gpus: auto}
sl:
  latent:
    one_of:
      gaussian: {size: 32}
      categorical: {variables: 20, classes: 10}
  vocabulary: 800
  embedding: 64
  encoder: 64
  hidden: 192
  head: 256
  history: 1
  epochs: 4
  min_dialogues: 1500
  validate_every: 2
  batch_size: 64
  optimiser: muon
  learning_rate: 8e-3
  dropout: 0.2
  kl_weight: 0.05
  prior_kl_weight: 0.01
rl:
  epochs: 8
  validate_every: 2
  min_dialogues: 1500
  learning_rate: {log_uniform: [2e-4, 5e-3], default: 1e-3}
  decay: true
  credit: turn
  kl_to: supervised
  kl_weight: {log_uniform: [3e-5, 3e-2], default: 1e-3}
  replay_fraction: {uniform: [0, 0.6], default: 0}
  overlap_weight: {uniform: [0, 2], default: 0.5}
  detail_weight: {uniform: [0, 0.2], default: 0.02}
  repetition_cost: 0.02
  length_cost: 0.002
