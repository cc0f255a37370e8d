"""Seeded random ATen programs against eager. `make random-programs` runs many."""
