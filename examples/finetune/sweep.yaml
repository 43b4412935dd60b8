# Sweeps train.py, which knows nothing of tcup. It needs `pip install transformers peft`.
trainable:
  stages:
    imitate:
      command: [python, train.py, imitate, "--save={out}", "--seed={seed}"]
      select: loss
    shorten:
      command: [python, train.py, shorten, "--start={parent}", "--save={out}", "--seed={seed}"]
      select: words
      steps: epochs
  evaluate: [python, train.py, test, "--start={checkpoint}"]
objectives: {loss: min, words: min}
trials: 8
resources: {gpus: auto}
imitate:
  model: distilbert/distilgpt2
  epochs: 3
  rate: 2e-3
shorten:
  epochs: 2
  batches: 4
  rate: {log_uniform: [1e-4, 3e-3]}
  replay: {log_uniform: [0.1, 10]}
