# Which expert count, top-k, bottleneck ratio and insertion stages suit the MoE adapter best?
#
#   python jobs/search_moe.py [--data FOLDER] [--preset paper]
#
# quick: 12 candidates and 2 finalists on 3 fresh seeds, under ten minutes on two cores.
# paper: 60 candidates and 3 finalists on 5 fresh seeds, on four GPUs each.
extends: moe_base
name: moe-search

space:
  model.experts: [1, 2, 4, 8]
  model.top_k: {low: 1, high: model.experts}
  model.bottleneck_ratio: {low: 0.0625, high: 1, log: true}
  model.stages: {subset_of: [1, 2, 3, 4]}

presets:
  quick:
    budget: {trials: 12}
    finalists: 2
    sampler: {name: tpe, n_startup_trials: 5}
  paper:
    budget: {trials: 60}
    finalists: 3
    pruner: {name: successive_halving, min_resource: 4}
