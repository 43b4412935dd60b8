# From no tuning to the best MultiWOZ policy, on two cores. Every RL default is the setting's own.
trainable: tcup
objectives: {success: max, bleu: max}
floors: {success: 85, bleu: 15}
time_budget: 2h
early_stopping: {rungs: 3}
resources: {gpus: auto}
sl:
  latent:
    one_of:
      gaussian: {size: {choice: [16, 64, 200], default: 64}}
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
  epochs: 8
  learning_rate: {log_uniform: [3e-5, 1e-2], default: 3e-4}
  decay: {choice: [false, true]}
  credit: {choice: [dialogue, turn]}
  kl_to: {choice: [standard, supervised]}
  kl_weight: {log_uniform: [1e-5, 1e-1], default: 1e-3}
  replay_fraction: {uniform: [0, 0.9], default: 0}
  overlap_weight: {uniform: [0, 1.5], default: 0}
  detail_weight: {uniform: [0, 0.15], default: 0}
  repetition_cost: {uniform: [0, 0.05], default: 0}
  length_cost: {uniform: [0, 0.01], default: 0}
