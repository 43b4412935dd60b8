# Success against BLEU against variety. The supervised stage is that of multiwoz-cpu, and every trial shares it.
trainable: tcup
objectives: {success: max, bleu: max, trigrams: max}
trials: 24
resources: {gpus: auto}
sl:
  latent: {kind: gaussian, size: 64}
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
  variety_weight: {uniform: [0, 0.6], default: 0}
  placeholder_cost: {uniform: [0, 0.02], default: 0}
start:
  - {rl.overlap_weight: 0.15, rl.detail_weight: 0.06}
  - {rl.variety_weight: 0.4, rl.detail_weight: 0.02, rl.placeholder_cost: 0.003}
