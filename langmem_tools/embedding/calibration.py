"""Putting any embedder's cosines on the built-in model's scale.

Models differ widely: e5 gives unrelated texts a cosine of 0.75, and MiniLM gives them 0.05.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Model-written. The two sides share almost no words, so only a model that reads meaning can
# pair them up.
PAIRS = (
    ("the car needs new brakes", "Her vehicle's braking system must be replaced."),
    ("he is frightened of spiders", "Tarantulas and other arachnids terrify him."),
    ("our website was down all night", "The site had an outage until morning."),
    ("she earns a high salary", "The job pays her very well."),
    ("it will rain heavily tomorrow", "A big storm with downpours is forecast."),
    ("the baby sleeps badly", "Their infant keeps waking up at night."),
    ("I enjoy hiking in the mountains", "Trekking up alpine trails is a favourite pastime."),
    ("the film was too long", "That movie dragged on for hours."),
    ("passwords must be changed often", "Login credentials are rotated every month."),
    ("the soup is too salty", "There is far too much sodium in this broth."),
    ("he plays football on weekends", "Saturdays and Sundays are for soccer matches."),
    ("the judge dismissed the lawsuit", "The court threw out the legal case."),
    ("my phone battery dies quickly", "The mobile runs out of charge within hours."),
    ("she is learning to paint", "Takes beginner art classes in watercolour."),
    ("the ship reached the port", "A vessel has docked at the harbour."),
    ("voters chose a new president", "The election produced a different head of state."),
    ("the doctor prescribed painkillers", "A physician ordered medication for the ache."),
    ("we are buying a house", "They have made an offer on a home."),
    ("the program uses too much memory", "This software consumes excessive RAM."),
    ("farmers are gathering the wheat", "The grain harvest is under way."),
    ("he sings in a rock band", "Lead vocalist of a heavy metal group."),
    ("the stars are bright tonight", "Constellations shine clearly in the evening sky."),
    ("her jacket is too small", "The coat doesn't fit; a larger size is needed."),
    ("pupils sit their exams soon", "Students have final tests next week."),
)

# How much closer the built-in model puts the two sides of a pair than those of different pairs.
_BUILT_IN_CONTRAST = 0.56
_MIN_SHARE_PAIRED = 0.8


@dataclass(frozen=True)
class Calibration:
    """Turns `direction(query) @ memory` into a cosine on the built-in model's scale."""

    # False for an embedder that cannot tell a paraphrase from an unrelated sentence.
    reliable: bool = True
    # The direction that all of this embedder's vectors share, which says nothing of a text.
    common: NDArray[np.float32] | None = None
    scale: float = 1.0
    # True for the built-in embedder that reads other languages than English.
    multilingual: bool = False

    @property
    def built_in(self) -> bool:
        """Whether the vectors are in the built-in models' space, as most fitted models need."""
        return self.reliable and self.common is None

    @property
    def allowance(self) -> float:
        """What search adds back: unrelated texts end at 0 here, and at 0.05 for the built-in model.

        Forgetting goes without, and so is a little more careful with other embedders.
        """
        return 0.0 if self.common is None else 0.05

    def direction(self, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        """What to multiply stored vectors by, for each of these query vectors."""
        if self.common is None:
            return vectors
        own = vectors - np.vecdot(vectors, self.common)[..., None] * self.common
        return unit(own) * np.float32(self.scale)


def calibrate(queries: NDArray[np.float32], memories: NDArray[np.float32]) -> Calibration:
    """The calibration of an embedder that gave these vectors for the two sides of `PAIRS`."""
    common = unit(np.concatenate([queries, memories]).mean(axis=0))
    cosines = Calibration(common=common).direction(queries) @ memories.T
    paired = np.eye(len(cosines), dtype=bool)
    rivals = np.where(paired, -1, cosines).max(axis=1)
    if np.mean(cosines[paired] > rivals + 1e-4) < _MIN_SHARE_PAIRED:
        return Calibration(reliable=False)
    contrast = float(cosines[paired].mean() - cosines[~paired].mean())
    return Calibration(True, common, _BUILT_IN_CONTRAST / contrast)


def unit(vectors: NDArray[np.floating]) -> NDArray[np.float32]:
    """Vectors scaled to length 1 along the last axis. A zero vector stays zero."""
    lengths = np.sqrt(np.vecdot(vectors, vectors))[..., None]
    scaled: NDArray[np.float32] = (vectors / np.maximum(lengths, 1e-30)).astype(np.float32)
    return scaled
