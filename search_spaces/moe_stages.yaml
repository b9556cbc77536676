# Where in the backbone do adapters help? A stage is a quarter of its blocks, 1 being the first.
#
#   angiosweep run moe_stages [--data FOLDER] [--preset paper]
#
# quick: 24 trials on one core each. paper: 40 trials on four GPUs each.
extends: moe_base
name: moe-stages

reference: all_stages
arms:
  all_stages: {}
  no_adapter: {model: {stages: []}}
  stage_1:    {model: {stages: [1]}}
  stage_2:    {model: {stages: [2]}}
  stage_3:    {model: {stages: [3]}}
  stage_4:    {model: {stages: [4]}}
  early:      {model: {stages: [1, 2]}}
  late:       {model: {stages: [3, 4]}}
