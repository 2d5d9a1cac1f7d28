"""The paper's section 4.1: a drawn shape as the template, on a real photograph.

One circle, searched over a range of sizes, finds the 24 coins that scikit-image ships.
"""

from skimage import data

import jhough

photograph = data.coins()
template = jhough.make_template(jhough.circle(23), scales=(0.72, 1.4), label="coin")
found = jhough.match(photograph, template, top=24)
passing = (found.score >= template.min_score).sum()
print(f"radii from {23 * found.scale.min():.1f} to {23 * found.scale.max():.1f} px")
print(f"{passing} of the 24 best pass the default threshold of {template.min_score}")
figure = jhough.plot.hits(photograph, found, heat=jhough.score_map(photograph, template))
figure.savefig("geometric_templates.png")
