"""TransCC's search: `ray job submit -- python jobs/search_transcc.py [ARGS]`."""

from launch import run_study

run_study("transcc_search")
