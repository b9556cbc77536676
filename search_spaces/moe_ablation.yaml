# Table 3 of the MoE adapter paper: does routing to the top k experts beat one adapter, the top
# one, and all of them?
#
#   python jobs/ablate_moe.py [--data FOLDER] [--preset paper]
#
# quick: 18 trials, a few minutes on two cores. paper: 30 trials on four GPUs each.
# docs/results.md has the scores to expect.
extends: moe_base
name: moe-ablation

arms:
  no_adapter:     {model: {stages: []}}
  single_adapter: {model: {experts: 1, top_k: 1}}
  all_experts:    {model: {top_k: all}}
  top_1:          {model: {top_k: 1}}                      # as published: its router cannot learn
  top_1_learned:  {model: {top_k: 1, renormalise: false}}
  top_k:          {}

contrasts:
  - [single_adapter, no_adapter]
  - [top_k, single_adapter]
  - [top_k, all_experts]
  - [top_k, top_1]
  - [top_k, top_1_learned]
