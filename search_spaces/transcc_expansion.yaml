# Figure 10 of the TransCC paper: does a wider MEP (a larger gamma) segment better?
#
#   angiosweep run transcc_expansion [--data FOLDER] [--preset paper]
#
# quick: 12 trials, a few minutes on two cores. paper: 20 trials on one GPU each.
extends: transcc_base
name: transcc-expansion

grid:
  model.expansion: [1, 2, 3, 4]
reference: expansion=1
