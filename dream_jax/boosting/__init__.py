"""GBDT++: its features and its boosted trees."""
