# The paper's ablation (its figures 2 and 7) and ours, sized for two cores. Run it with `tcup ablate`.
#   larl   the lite ELBO          ctxp   a learned prior        pp    a KL on that prior
#   shuff  the coin flip          kl     the KL penalty in RL   rep   replay
trainable: tcup
objectives: {success: max, bleu: max}
resources: {gpus: auto}
sl:
  latent: {kind: gaussian, size: 32}
  vocabulary: 500
  embedding: 32
  encoder: 32
  hidden: 64
  head: 96
  epochs: 2
  validate_every: 2
  optimiser: muon
  batch_size: 256
  learning_rate: 1.5e-2
  kl_weight: 0.05
  prior_kl_weight: 0
rl:
  epochs: 2
  batch_size: 64
  learning_rate: 2e-3
  kl_weight: 0
  replay_fraction: 0
baseline: larl
variants:
  sl larl: {sl.elbo: lite, until: sl}
  sl ctxp: {sl.coin_flip: false, until: sl}
  sl shuff: {until: sl}
  sl pp shuff: {sl.prior_kl_weight: 0.01, until: sl}
  larl: {sl.elbo: lite}
  shuff: {sl.prior_kl_weight: 0.01}
  shuff kl: {sl.prior_kl_weight: 0.01, rl.kl_weight: 2e-3}
  shuff rep: {sl.prior_kl_weight: 0.01, rl.replay_fraction: 0.1}
  shuff kl rep: {sl.prior_kl_weight: 0.01, rl.kl_weight: 2e-3, rl.replay_fraction: 0.1}
  ours: {sl.prior_kl_weight: 0.01, rl.credit: turn, rl.kl_to: supervised, rl.kl_weight: 2e-4, rl.overlap_weight: 0.15}
