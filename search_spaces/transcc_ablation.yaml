# Figure 9 of the TransCC paper: do the convolutional embedding (FIE) and the local MLP (MEP) help,
# alone and together?
#
#   python jobs/ablate_transcc.py [--data FOLDER] [--preset paper]
#
# quick: 12 trials, a few minutes on two cores. paper: 20 trials on one GPU each.
extends: transcc_base
name: transcc-ablation

arms:
  neither:  {model: {fie: false, mep: false}}   # the paper's UNETR row
  fie_only: {model: {mep: false}}
  mep_only: {model: {fie: false}}
  transcc:  {}

contrasts:
  - [fie_only, neither]
  - [mep_only, neither]
  - [transcc, neither]
  - [transcc, fie_only]
  - [transcc, mep_only]
