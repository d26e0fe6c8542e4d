"""Learning on bags: tell the class of a batch from many rows of measurements (Spallanzani, chapter 2)."""

from tritlab.bags.baselines import SummaryClassifier, VoteClassifier
from tritlab.bags.classifier import FingerprintClassifier
from tritlab.bags.files import read_bags
from tritlab.bags.multiset import Bag, fingerprint

__all__ = ["Bag", "FingerprintClassifier", "SummaryClassifier", "VoteClassifier", "fingerprint", "read_bags"]
