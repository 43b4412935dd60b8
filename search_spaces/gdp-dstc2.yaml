# GDP on DSTC2. `train` takes the defaults, `sweep` searches the ranges, and `ablate` runs the
# variants, which are the rows of the paper's table 2.
trainable: gdp
objectives: {apra: max, bleu: max}
trials: 16
data: {corpus: dstc2}
sl:
  policy: gdp
  epochs: 14
  optimiser: muon
  batch_size: 64
  learning_rate: 8e-3
  weight_decay: 0.2
  dropout: {choice: [0.3, 0.4], default: 0.4}
rl:
  epochs: 1
  learning_rate: {log_uniform: [1e-5, 1e-3], default: 2e-5}
  # The paper's 0.8 shrinks the penalty of a long wrong action, and so draws the policy towards those.
  discount: {choice: [0.8, 1.0], default: 1.0}
  baseline: {choice: [true, false], default: true}
baseline: GDP
variants:
  E2ECM: {sl.policy: e2ecm, until: sl}
  CDM: {sl.policy: cdm, until: sl}
  GDP: {until: sl}
  E2ECM+RL: {sl.policy: e2ecm}
  CDM+RL: {sl.policy: cdm}
  GDP+RL: {}
