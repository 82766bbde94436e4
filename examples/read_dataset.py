"""Print each usable item's volume and the sizes of its training samples: `python read_dataset.py DATASET`."""

import sys

import foodscan

for item in foodscan.Dataset(sys.argv[1]).usable():
    record, view = item.record, next(item.views())
    print(f"{record.id} ({record.split}): {record.food_volume_cm3:.1f} ± {record.uncertainty_cm3:.1f} cm³")
    print(f"  {len(item.cameras)} views; the first has {(view.mask >= 2).sum()} pixels of food")
    print(f"  {len(item.occupancy().points)} occupancy points; partial clouds of {item.clouds().partial.shape}")
