"""What each of search's fitted constants means. Their values are in `fitted`."""

from typing import NamedTuple


class SearchWeights(NamedTuple):
    # The share of a memory's own match that comes from shared words rather than meaning, for the
    # built-in model and for embedders that give no token vectors.
    words: float
    words_plain: float
    # How much a turn gains from the question before it, and from the best turn within two of it.
    question: float
    neighbours: float
    # The most that a match loses for being a very short turn, for coming from an episode with no
    # good match, for having another subject than the one named, for lying outside the period
    # named, and for giving no time when asked "when".
    substance: float
    episode: float
    subject: float
    period: float
    when: float


class Threshold(NamedTuple):
    # The similarity that the best match needs, in a store of 40, for anything to be returned.
    best: float
    # The others need both this similarity and this share of the best one's.
    rest: float
    share_of_best: float
