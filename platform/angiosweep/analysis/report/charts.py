"""The report's kinds of chart, from plain rows. Users' text is only ever data in them."""

from collections.abc import Sequence
from typing import Any

import altair as alt

Row = dict[str, Any]
Chart = alt.Chart | alt.LayerChart | alt.FacetChart

# Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222"]
PALETTE += ["#8c564b", "#7b52ab", "#999933"]
GREY = "#8a919c"
VERDICT_COLOURS = {
    "better": "#00795a",
    "worse": "#c2410c",
    "equivalent": "#0072b2",
    "inconclusive": "#3d444d",
    "no verdict": "#6b7380",
}
DICE = "Validation Dice"
UNNAMED = "arms"  # the one series of a chart with more arms than colours
_HEIGHT = 240


def specification(chart: Chart, synthetic: bool) -> dict[str, Any]:
    """Vega-Lite that fills the width of its holder. The mark of synthetic data goes with it."""
    if synthetic:
        mark = alt.Title("synthetic data", anchor="end", fontSize=10, color="#a15c00", offset=2)
        chart = chart.properties(title=mark)
    return (
        chart.properties(width="container", autosize={"type": "fit-x", "contains": "padding"})
        .configure(font="Helvetica, Arial, sans-serif", background="white")
        .configure_view(stroke=None)
        .configure_axis(
            labelFontSize=11,
            titleFontSize=12,
            titleFontWeight="normal",
            labelLimit=0,
            gridColor="#eceef1",
            domainColor=GREY,
            tickColor=GREY,
        )
        .configure_legend(orient="bottom", labelLimit=0, labelFontSize=11)
        .to_dict()
    )


def forest(rows: Sequence[Row], margin: float | None, title: str) -> Chart:
    """One line per row: `label`, `verdict`, `difference`, `low` and `high`."""
    rows = [row | {"line": line} for line, row in enumerate(rows)]
    lanes = alt.Axis(
        title=None, labels=False, ticks=False, domain=False, grid=True, tickBand="extent"
    )
    base = _chart(rows).encode(y=alt.Y("line:O", axis=lanes))
    verdicts = alt.Scale(domain=list(VERDICT_COLOURS), range=list(VERDICT_COLOURS.values()))
    colour = alt.Color("verdict:N", scale=verdicts, legend=None)
    axis = alt.Axis(format="+~f", tickCount=6, grid=False)
    x = alt.X("difference:Q", title=title, axis=axis, scale=alt.Scale(padding=12))
    tips = ["label:N", "verdict:N", *(_digits(name) for name in ("difference", "low", "high"))]
    band = _chart([{"low": -(margin or 0), "high": margin or 0, "difference": 0}])
    whisker = base.mark_rule(strokeWidth=2.5, yOffset=8).encode(
        x="low:Q", x2="high:Q", color=colour
    )
    return alt.layer(
        band.mark_rect(color="#e3eef7").encode(x="low:Q", x2="high:Q"),
        band.mark_rule(color="#b4bac3").encode(x=x),
        *([whisker] if any(row["low"] is not None for row in rows) else []),
        base.mark_circle(size=90, opacity=1, yOffset=8).encode(x=x, color=colour, tooltip=tips),
        base.mark_text(align="left", dy=-8, fontSize=12).encode(
            x=alt.value(0), text="label:N", color=colour
        ),
    ).properties(height=44 * len(rows))


def learning(rows: Sequence[Row], names: Sequence[str], title: str) -> Chart:
    """The `mean` of each `name` by `epoch`, in a band from `low` to `high`."""
    last = max(row["epoch"] for row in rows)
    ticks = list(range(1, last + 1)) if last <= 10 else alt.Undefined
    x = alt.X("epoch:Q", title="Epoch", axis=alt.Axis(format="d", values=ticks))
    base = _chart(rows).encode(x=x.scale(zero=False, nice=False, padding=8), color=_colour(names))
    y = alt.Y("mean:Q", title=title, scale=alt.Scale(zero=False))
    return alt.layer(
        base.mark_area(opacity=0.12).encode(y="low:Q", y2="high:Q"),
        base.mark_line(strokeWidth=1.8, point=last <= 20).encode(
            y=y, tooltip=["name:N", "epoch:Q", _digits("mean")]
        ),
    ).properties(height=_HEIGHT)


def against(
    rows: Sequence[Row], names: Sequence[str], x: alt.X, dodge: bool = False, labelled: bool = False
) -> Chart:
    """Each row's `dice` at `x`, coloured by `name`, with a bar from `low` to `high`."""
    base = _chart(rows).encode(x=x, color=_colour(names))
    if dodge:
        base = base.encode(xOffset=alt.XOffset("name:N", sort=list(names)))
    y = alt.Y("dice:Q", title=DICE, scale=alt.Scale(zero=False, padding=10))
    tips = ["label:N", alt.Tooltip("x:N", title="value"), _digits("dice")]
    layers = [base.mark_circle(size=70, opacity=0.85).encode(y=y, tooltip=tips)]
    if labelled:
        layers.append(base.mark_text(dy=-9, fontSize=9).encode(y=y, text="label:N"))
    if any(row.get("low") is not None for row in rows):
        layers.insert(0, base.mark_rule(opacity=0.5).encode(y="low:Q", y2="high:Q"))
    return alt.layer(*layers).properties(height=_HEIGHT)


def number_axis(title: str, log: bool, format: str = "~g") -> alt.X:
    scale = alt.Scale(padding=16, nice=False, **({"type": "log"} if log else {"zero": False}))
    axis = alt.Axis(format=format, tickCount=5, labelOverlap="greedy", labelSeparation=8)
    return alt.X("x:Q", title=title, scale=scale, axis=axis)


def choice_axis(title: str, choices: Sequence[str]) -> alt.X:
    crowded = max(map(len, choices)) * len(choices) > 40
    scale = alt.Scale(type="band", paddingInner=0.5, paddingOuter=0.2)
    axis = alt.Axis(labelAngle=-40 if crowded else 0)
    return alt.X("x:N", title=title, sort=list(choices), scale=scale, axis=axis)


def heat_map(
    rows: Sequence[Row], titles: tuple[str, str], domain: tuple[float, float], digits: str
) -> Chart:
    """A cell for each `value` at whole numbers `x` and `y`. Where `flagged`, it has a red frame."""
    low, high = domain
    rows = [row | {"dark": row["value"] > low + 0.55 * (high - low)} for row in rows]
    base = _chart(rows).encode(
        x=alt.X("x:O", title=titles[0], axis=alt.Axis(labelAngle=0, labelOverlap=True)),
        y=alt.Y("y:O", title=titles[1]),
    )
    scale = alt.Scale(scheme="blues", domain=list(domain))
    layers = [
        base.mark_rect(stroke="white").encode(
            color=alt.Color("value:Q", scale=scale, legend=None), tooltip=[_digits("value")]
        ),
        base.transform_filter("datum.flagged").mark_rect(
            filled=False, stroke=VERDICT_COLOURS["worse"], strokeWidth=2
        ),
    ]
    if len({row["x"] for row in rows}) <= 10:
        ink = alt.condition("datum.dark", alt.value("white"), alt.value("#1b1f24"))
        text = alt.Text("value:Q", format=digits)
        layers.append(base.mark_text(fontSize=11).encode(text=text, color=ink))
    lines = len({row["y"] for row in rows})
    return alt.layer(*layers).properties(height=lines * (36 if lines <= 6 else 20))


def progress(rows: Sequence[Row], states: Sequence[str]) -> Chart:
    """Candidates by their number `x`, and the `best` so far."""
    x = number_axis("Candidate", log=False, format="d").axis(format="d", tickMinStep=1)
    best = _chart(rows).mark_line(interpolate="step-after", color=GREY).encode(x=x, y="best:Q")
    return alt.layer(best, against(rows, states, x))


def bars(shares: dict[str, float], title: str) -> Chart:
    rows = [{"name": name, "share": share} for name, share in shares.items()]
    return (
        _chart(rows)
        .mark_bar(color=PALETTE[0])
        .encode(
            x=alt.X("share:Q", title=title, axis=alt.Axis(format=".0%", tickCount=4)),
            y=alt.Y("name:N", title=None, sort=list(shares)),
            tooltip=["name:N", _digits("share")],
        )
        .properties(height=30 * len(rows))
    )


def _chart(rows: Sequence[Row]) -> alt.Chart:
    return alt.Chart({"values": list(rows)})


def _colour(names: Sequence[str]) -> alt.Color:
    scale = alt.Scale(domain=list(names), range=PALETTE)
    columns = max(1, 48 // (max(map(len, names), default=0) + 4))  # as many as fit on a phone
    legend = alt.Legend(title=None, symbolOpacity=1, columns=columns)
    return alt.Color("name:N", scale=scale, legend=None if names == [UNNAMED] else legend)


def _digits(name: str) -> alt.Tooltip:
    return alt.Tooltip(f"{name}:Q", format=".4f")
