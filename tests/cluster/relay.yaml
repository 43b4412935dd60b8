trainable: relay:Relay
trials: 3
sampler: random
resources:
  sl: {workers: 2, gpus: 1, pack: 1}
rl:
  rate: {uniform: [0, 1], default: 0.5}
