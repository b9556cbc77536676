# How many experts, and how many of them for each image? Cells with top_k above experts are left out.
#
#   angiosweep run moe_experts [--data FOLDER] [--preset paper]
#
# quick: 27 trials, 12 of them shared with moe_ablation, on one core each. paper: 45 trials on four
# GPUs each.
extends: moe_base
name: moe-experts

grid:
  model.experts: [1, 2, 4, 8]
  model.top_k: [1, 2, 4]
reference: experts=1,top_k=1
