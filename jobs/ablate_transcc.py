"""TransCC's ablation: `ray job submit -- python jobs/ablate_transcc.py [ARGS]`."""

from launch import run_study

run_study("transcc_ablation")
