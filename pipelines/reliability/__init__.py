"""Durability under kills and damage, and peak memory under a budget."""
