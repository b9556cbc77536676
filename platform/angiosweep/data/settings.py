"""The `data` section of a study file."""

import re
from dataclasses import dataclass, field

from angiosweep.settings import require_positive, require_within

LABEL = re.compile(r"(\d+)(?:-(\d+))?|#[0-9a-fA-F]{6}")


@dataclass(frozen=True)
class Source:
    """Where one set of images and masks is, and how to read it."""

    path: str | None = None
    """A folder or a CSV manifest. None stands for generated phantoms."""
    group: str | None = None
    """A regular expression whose first group is the patient, in a file's name or relative path."""
    labels: tuple[int | str, ...] | None = None
    """The mask values that are vessel: numbers, ranges ("1-25") or colours ("#55aaff")."""
    window: tuple[float, float] | None = None
    """The lowest and highest value kept of a CT or any other volume."""

    def __post_init__(self) -> None:
        if self.path is not None and not self.path.strip():
            raise ValueError("path is empty; name a folder or a CSV manifest")
        if self.group is not None:
            try:
                re.compile(self.group)
            except re.error as error:
                raise ValueError(f"group is not a regular expression: {error}") from None
        if self.labels is not None and not self.labels:
            raise ValueError("labels is empty; list the mask values that are vessel")
        for label in self.labels or ():
            if not LABEL.fullmatch(str(label)):
                raise ValueError(
                    f"labels holds {label!r}; give numbers, ranges such as 1-25, "
                    "or colours such as #55aaff"
                )
        if self.window is not None and not -1e9 < self.window[0] < self.window[1] < 1e9:
            raise ValueError(f"window must be [lowest, highest], not {list(self.window)}")


@dataclass(frozen=True)
class SplitSettings:
    """Shares of the patients. They apply to whichever parts the data's own split lacks."""

    val: float = 0.15
    test: float = 0.15
    seed: int = 0
    official: bool = True
    """Keep the split that the data comes with."""

    def __post_init__(self) -> None:
        require_positive(self, "val")
        require_within(self, 0, 1, "val", "test")
        if self.val + self.test >= 1:
            raise ValueError("val and test must add up to less than 1, to leave data to train on")


@dataclass(frozen=True)
class PhantomSettings:
    patients: int = 40
    frames: int = 3
    size: int = 192
    seed: int = 0

    def __post_init__(self) -> None:
        require_within(self, 1, 100_000, "patients")
        require_within(self, 1, 1000, "frames")
        require_within(self, 16, 4096, "size")
        require_within(self, 0, 2**32, "seed")


@dataclass(frozen=True)
class DataSettings(Source):
    external: tuple[str | Source, ...] = ()
    """Sets that are only ever scored."""
    split: SplitSettings = field(default_factory=SplitSettings)
    folds: int | None = None
    """Cross-validate: each patient is in the test part of exactly one fold."""
    empty_slices: bool = True
    """Train on images with no vessel too. A model that never saw one finds vessels in them."""
    phantoms: PhantomSettings = field(default_factory=PhantomSettings)
    tolerance: float = 2.0
    """NSD's, in the unit of the distances: mm where the files give a spacing, else px."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_within(self, 2, 1000, "folds")
        require_within(self, 0, 1000, "tolerance")
        for source in self.external:
            if not (source.strip() if isinstance(source, str) else source.path):
                raise ValueError("each external set needs a path")
