"""A population of groups, as a multilevel model in which every coefficient varies."""
