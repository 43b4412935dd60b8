# A whole MultiWOZ system that reads no gold input: a state tracker, then a policy trained on what it tracks.
trainable: end-to-end
objectives: {success: max, bleu: max, trigrams: max}
trials: 24
resources: {gpus: auto}
tracker:
  epochs: 3
  validate_every: 3
  augmentation: 0.25
sl:
  latent: {kind: gaussian, size: 128}
  vocabulary: 1000
  embedding: 64
  encoder: 64
  hidden: 192
  head: 256
  epochs: 4
  validate_every: 4
  optimiser: muon
  learning_rate: 8e-3
  kl_weight: 0.02
  prior_kl_weight: 0.004
rl:
  epochs: 4
  validate_every: 4
  learning_rate: {log_uniform: [3e-4, 5e-3], default: 1e-3}
  decay: true
  credit: turn
  kl_to: supervised
  kl_weight: {log_uniform: [3e-5, 3e-3], default: 1e-4}
  overlap_weight: {uniform: [0, 1], default: 0.3}
  detail_weight: {uniform: [0, 0.1], default: 0.025}
  variety_weight: {uniform: [0, 0.5], default: 0}
  repetition_cost: 0.01
  length_cost: 0.001
