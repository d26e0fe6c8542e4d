import numpy as np

from tritlab.bags import FingerprintClassifier, read_bags


def test_japanese_vowels_reach_98_percent_on_the_official_split(public_data):
    path = public_data / "bags_japanese_vowels" / "japanese_vowels.csv"
    data = read_bags(path, ignore=["split"])
    test = np.char.startswith(data.names, "test")
    train_bags, test_bags = (
        [bag for bag, held in zip(data.bags, test, strict=True) if held == part] for part in (0, 1)
    )
    assert (len(train_bags), len(test_bags)) == (270, 370)
    assert FingerprintClassifier().fit(train_bags, data.labels[~test]).score(test_bags, data.labels[test]) >= 0.98
