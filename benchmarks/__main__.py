"""The headline figures: python -m benchmarks"""

import jhough
from benchmarks import matching, sets, speed, speed_detection

if __name__ == "__main__":
    sets.folder()
    matching.main(["bbs"])
    model = jhough.train(sets.read("uiuc", "train"), progress=False)
    sets.row("uiuc, EER", sets.test(model, "uiuc").eer, "the paper 0.995", "0.995")
    speed.main(["grid"])
    speed_detection.main(["horses"])
