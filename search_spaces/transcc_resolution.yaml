# Figure 8 of the TransCC paper: does a larger input segment better? Both arms are scored at the
# images' own size.
#
#   angiosweep run transcc_resolution [--data FOLDER] [--preset paper]
#
# quick: 6 trials, a few minutes on two cores. paper: 10 trials on one GPU each.
extends: transcc_base
name: transcc-resolution

reference: low

presets:
  quick:
    arms:
      low:  {train: {image_size: 80}}
      high: {train: {image_size: 128}}
  paper:
    arms:
      low:  {train: {image_size: 224}}
      high: {train: {image_size: 384}}
