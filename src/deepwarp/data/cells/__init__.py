"""From the cells of a column, as people write them, to numbers, dates and words."""
