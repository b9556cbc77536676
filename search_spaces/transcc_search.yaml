# Which MEP expansion rate suits TransCC best, with the learning rate tuned alongside? The plain
# ViT, which is TransCC without FIE and MEP, gets an equal budget.
#
#   python jobs/search_transcc.py [--data FOLDER] [--preset paper]
#
# quick: for each arm 8 candidates and 1 finalist on 3 fresh seeds, a few minutes on two cores.
# paper: for each arm 30 candidates and 3 finalists on 5 fresh seeds, on one GPU each.
extends: transcc_base
name: transcc-search

space:
  model.expansion: [1, 2, 3, 4, 6, 8]
  train.lr: {low: 1e-4, high: 3e-3, log: true}

reference: plain_vit
arms:
  transcc:   {}
  plain_vit: {model: {fie: false, mep: false}}

presets:
  quick:
    space:
      train.lr: {low: 1e-3, high: 2e-2, log: true}
    budget: {trials: 8}
    finalists: 1
    sampler: {name: tpe, n_startup_trials: 4}
  paper:
    budget: {trials: 30}
    finalists: 3
    pruner: {name: successive_halving, min_resource: 33}
