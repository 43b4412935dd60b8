# The large search, for one GPU or many. The defaults are multiwoz-cpu's recipe.
trainable: tcup
objectives: {success: max, bleu: max}
floors: {bleu: 12}
trials: 4096
resources: {gpus: auto}
# Six supervised runs serve every trial. Trials that share one run together, in packs.
sl:
  latent:
    one_of:
      gaussian: {size: {choice: [64, 128]}}
      categorical: {variables: 20, classes: 10}
  hidden: {choice: [256, 512]}
  epochs: 6
  vocabulary: 800
  head: 384
  history: 1
  validate_every: 3
  optimiser: muon
  learning_rate: 8e-3
  kl_weight: 0.05
  prior_kl_weight: 0.01
# Every setting that is searched here may differ within a pack.
rl:
  epochs: 6
  validate_every: 2
  learning_rate: {log_uniform: [2e-4, 5e-3], default: 1e-3}
  decay: true
  credit: turn
  kl_to: supervised
  kl_weight: {log_uniform: [1e-5, 1e-2], default: 1e-4}
  replay_fraction: {uniform: [0, 0.9], default: 0}
  overlap_weight: {uniform: [0, 1.5], default: 0.3}
  detail_weight: {uniform: [0, 0.12], default: 0.025}
  length_cost: {uniform: [0, 0.005], default: 0.001}
  repetition_cost: 0.01
start:
  - {rl.overlap_weight: 0.15, rl.detail_weight: 0.06}
