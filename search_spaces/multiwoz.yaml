# The wide search, for a cluster. The defaults are multiwoz-cpu's recipe, and `start` has other good points.
# On GPUs add, for example: --set resources.sl.gpus=1 --set resources.rl.gpus=0.25
trainable: tcup
objectives: {success: max, bleu: max}
floors: {bleu: 12}
trials: 256
# Few supervised choices, so that many trials share each supervised run.
sl:
  latent:
    one_of:
      gaussian: {size: {choice: [64, 32, 200]}}
      categorical: {variables: {choice: [20, 40]}, classes: 10}
  hidden: {choice: [256, 512]}
  epochs: {choice: [6, 12]}
  vocabulary: 800
  head: 384
  history: 1
  validate_every: 3
  optimiser: muon
  learning_rate: 8e-3
  kl_weight: 0.05
  prior_kl_weight: 0.01
rl:
  epochs: {choice: [6, 18]}
  validate_every: 2
  learning_rate: {log_uniform: [2e-4, 3e-3], default: 1e-3}
  decay: true
  credit: turn
  kl_to: supervised
  kl_weight: {log_uniform: [1e-5, 1e-2], default: 1e-4}
  replay_fraction: {uniform: [0, 0.9], default: 0}
  overlap_weight: {uniform: [0, 0.8], default: 0.3}
  detail_weight: {uniform: [0, 0.12], default: 0.025}
  repetition_cost: 0.01
  length_cost: 0.001
start:
  - {rl.overlap_weight: 0.15, rl.detail_weight: 0.06}
  - {sl.hidden: 512, sl.epochs: 12, rl.epochs: 18}
