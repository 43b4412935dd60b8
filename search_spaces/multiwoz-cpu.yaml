# MultiWOZ, small enough for two cores. The defaults are the best recipe found for the combined score.
trainable: tcup
objectives: {success: max, bleu: max}
trials: 24
resources: {gpus: auto}
sl:
  latent:
    one_of:
      gaussian: {size: {choice: [64, 32]}}
      categorical: {variables: 20, classes: 10}
  vocabulary: 800
  head: 384
  history: 1
  epochs: 6
  validate_every: 3
  optimiser: muon
  learning_rate: 8e-3
  kl_weight: 0.05
  prior_kl_weight: 0.01
rl:
  epochs: 6
  validate_every: 2
  learning_rate: 1e-3
  decay: true
  credit: turn
  kl_to: supervised
  kl_weight: {log_uniform: [3e-5, 3e-3], default: 1e-4}
  replay_fraction: {uniform: [0, 0.6], default: 0}
  overlap_weight: {uniform: [0, 0.6], default: 0.3}
  detail_weight: {uniform: [0, 0.1], default: 0.025}
  repetition_cost: 0.01
  length_cost: 0.001
# For `tcup ablate`: the rows of the results table.
baseline: gaussian
variants:
  gaussian: {}
  categorical: {sl.latent: categorical}
  supervised: {until: sl}
  paper's rule:
    rl: &paper
      credit: dialogue
      kl_to: standard
      kl_weight: 2e-3
      replay_fraction: 0.1
      overlap_weight: 0
      detail_weight: 0
      repetition_cost: 0
      length_cost: 0
  LaRL's rule:
    sl: {elbo: lite}
    rl: {<<: *paper, kl_weight: 0, replay_fraction: 0}
