trainable: noisy:TRAINABLE
trials: 40
b:
  x: {uniform: [0, 1]}
