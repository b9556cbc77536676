# How wide should an expert be? The ratio is its bottleneck over the backbone's width. The paper
# states 1, and its parameter counts suggest 0.25.
#
#   angiosweep run moe_bottleneck [--data FOLDER] [--preset paper]
#
# quick: 15 trials on one core each. paper: 25 trials on four GPUs each.
extends: moe_base
name: moe-bottleneck

grid:
  model.bottleneck_ratio: [0.0625, 0.125, 0.25, 0.5, 1]
reference: bottleneck_ratio=0.25
