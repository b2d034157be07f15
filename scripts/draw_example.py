"""Draw examples/classifier.pb before and after `optimize`, for the README."""

from pathlib import Path

import graphdef as gd

ROOT = Path(__file__).parents[1]

if __name__ == "__main__":
    model = gd.load(ROOT / "examples" / "classifier.pb")
    for name, version in {"before": model, "after": gd.optimize(model, bind={"is_training": False})}.items():
        gd.draw(version, ROOT / "docs" / "images" / f"example-{name}.svg")
