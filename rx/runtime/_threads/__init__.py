"""Running a GPU's threads on NumPy, finding their races, and counting what they cost."""
