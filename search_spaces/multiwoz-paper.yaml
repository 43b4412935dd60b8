# The paper's sizes and update rule. The defaults of β, λ and the rate were tuned at multiwoz-cpu's sizes.
trainable: tcup
objectives: {success: max, bleu: max}
trials: 32
resources: {gpus: auto}
sl:
  latent:
    one_of:
      gaussian: {size: 200}
      categorical: {variables: 10, classes: 30}
  vocabulary: 1000
  embedding: 100
  encoder: 300
  hidden: 300
  head: 300
  attention: true
  epochs: 10
rl:
  epochs: 10
  train: encoder
  credit: dialogue
  kl_to: standard
  learning_rate: {log_uniform: [3e-5, 3e-3], default: 3e-4}
  kl_weight: {log_uniform: [1e-5, 1e-1], default: 2e-3}
  replay_fraction: {uniform: [0, 0.9], default: 0.1}
