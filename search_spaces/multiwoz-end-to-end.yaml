# A whole MultiWOZ system that reads no gold input: a state tracker, then a policy trained on what it tracks.
trainable: end-to-end
objectives: {success: max, bleu: max}
trials: 24
resources: {gpus: auto}
tracker:
  epochs: 6
  validate_every: 6
  word_dropout: {choice: [0.05, 0.1]}
sl:
  vocabulary: 800
  embedding: 64
  encoder: 64
  hidden: 192
  head: 256
  epochs: 4
  validate_every: 4
  optimiser: muon
  learning_rate: 8e-3
  kl_weight: 0.05
  prior_kl_weight: 0.01
rl:
  epochs: 4
  validate_every: 2
  learning_rate: 1e-3
  decay: true
  credit: turn
  kl_to: supervised
  kl_weight: {log_uniform: [3e-5, 3e-3], default: 1e-4}
  overlap_weight: {uniform: [0, 0.6], default: 0.3}
  detail_weight: {uniform: [0, 0.1], default: 0.025}
  repetition_cost: 0.01
  length_cost: 0.001
