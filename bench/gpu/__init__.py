"""Checks lockstep on a GPU. `./dev bundle` packs this for a host with no network."""
