"""The MoE adapter's ablation: `ray job submit -- python jobs/ablate_moe.py [ARGS]`."""

from launch import run_study

run_study("moe_ablation")
