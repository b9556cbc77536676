"""What a run prints at its end."""

import polars as pl

from angiosweep.analysis.boards import board_blocks, leaderboard_text
from angiosweep.analysis.document import compose
from angiosweep.analysis.leaderboard import entries
from angiosweep.analysis.searches import search_blocks, winner_blocks
from angiosweep.analysis.selection import SEARCHED, select
from angiosweep.analysis.sentences import verdict_blocks
from angiosweep.analysis.verdicts import as_frame, declared_pairs, judge
from angiosweep.store.tables import Store


def summary(store: Store, study: str, format: str = "table", run: str | None = None) -> str:
    """The leaderboard and the verdicts of one run, by default the study's latest.

    A search adds its best candidates, Pareto front, importances and winners. Any format but
    `table` gives the leaderboard alone.
    """
    selection = select(store, [study], run=run, newest_only=True)
    board = entries(selection, splits=selection.unseen_splits())
    if format != "table":
        return leaderboard_text(board.drop("entry"), format, top=0)
    search = selection.latest()[0]["kind"] == "search"
    verdicts = as_frame(judge(selection, declared_pairs(selection, board)))
    return compose(
        [
            *(search_blocks(selection, board) if search else []),
            *board_blocks(board.filter(~pl.col("role").is_in(SEARCHED)), top=0),
            *verdict_blocks(verdicts, table=False),
            *(winner_blocks(selection, board) if search else []),
        ]
    )
