# The paper's figures 8 and 9: β against λ for both latent families, at the sizes of the `ablation` space.
trainable: tcup
objectives: {success: max, bleu: max}
sampler: grid
trials: 32
resources: {gpus: auto}
sl:
  latent:
    one_of:
      gaussian: {size: 32}
      categorical: {variables: 10, classes: 10}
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
  prior_kl_weight: 0.01
rl:
  epochs: 2
  batch_size: 64
  learning_rate: 2e-3
  kl_weight: {choice: [1e-5, 1e-4, 1e-3, 1e-2]}
  replay_fraction: {choice: [0, 0.1, 0.3, 0.7]}
