# Varied language with few key placeholders. A larger latent and a lower supervised KL leave RL more responses to choose from.
trainable: tcup
objectives: {combined: max, trigrams: max, key_placeholders: min}
trials: 24
resources: {gpus: auto}
sl:
  latent: {kind: gaussian, size: 128}
  vocabulary: 1000
  head: 384
  history: 1
  epochs: 9
  validate_every: 9
  optimiser: muon
  learning_rate: 8e-3
  kl_weight: 0.02
  prior_kl_weight: 0.004
rl:
  epochs: 8
  validate_every: 2
  learning_rate: 1e-3
  decay: true
  credit: turn
  kl_to: supervised
  kl_weight: 1e-4
  overlap_weight: 0.3
  repetition_cost: 0.01
  length_cost: 0.001
  variety_weight: {uniform: [0.1, 0.25], default: 0.16}
  detail_weight: {uniform: [0.005, 0.03], default: 0.016}
  placeholder_cost: {uniform: [0.002, 0.014], default: 0.008}
