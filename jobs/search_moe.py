"""The MoE adapter's search: `ray job submit -- python jobs/search_moe.py [ARGS]`."""

from launch import run_study

run_study("moe_search")
